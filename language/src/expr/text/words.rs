//! Splitting text into words and finding phrases in it, in any writing system.

use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

/// Normalizes a text, so that texts that read alike are equal. It removes letter case and invisible
/// characters, turns full-width and decomposed letters into plain ones, and makes quotes and hyphens
/// plain.
pub(crate) fn fold(text: &str) -> String {
    static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\p{Default_Ignorable_Code_Point}").expect("the pattern is valid")
    });
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let plain = |c: char| match c {
        '‘' | '’' | '‚' | '‛' | 'ʼ' | '′' | '´' | '＇' => '\'',
        '“' | '”' | '„' | '‟' | '″' => '"',
        '‐' | '‑' | '‒' | '–' | '−' => '-',
        // NFKC would turn these into letters, which would join the word before them.
        '™' | '℠' => ' ',
        c => c,
    };
    let visible = INVISIBLE.replace_all(text, "");
    let composed: String = visible.chars().map(plain).nfkc().collect();
    // Going through upper case makes "straße" equal "STRASSE".
    let folded = composed.to_uppercase().to_lowercase();
    folded.nfc().collect()
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || is_combining_mark(c)
}

/// The words of a text, folded and without punctuation. They are cut at Unicode's word
/// boundaries, by which each Chinese character is a word.
pub fn words(text: &str) -> Vec<String> {
    let folded = fold(text);
    let runs = folded.split(|c| !is_letter(c));
    let words = runs.flat_map(UnicodeSegmentation::unicode_words);
    words.map(str::to_owned).collect()
}

/// The offsets at which `phrase` occurs in `text` as whole words. Both must already be folded.
pub(crate) fn occurrences<'a>(text: &'a str, phrase: &'a str) -> impl Iterator<Item = usize> + 'a {
    // Thai, Chinese and Japanese put no spaces between words, and Korean attaches its particles to
    // them, so a phrase in those scripts can start and end anywhere.
    let in_word = |c: char| {
        is_letter(c)
            && !matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{d7af}' | '\u{20000}'..)
    };
    let splits_a_word =
        move |at: usize| text[..at].ends_with(in_word) && text[at..].starts_with(in_word);
    let first = phrase.chars().next();
    let starts = text.char_indices().filter(move |(_, c)| Some(*c) == first);
    starts.map(|(start, _)| start).filter(move |&start| {
        !splits_a_word(start)
            && text[start..].starts_with(phrase)
            && !splits_a_word(start + phrase.len())
    })
}
