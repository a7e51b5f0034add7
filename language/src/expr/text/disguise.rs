//! Finding a secret in a text that disguises it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::words::{fold, occurrences, words};

/// A secret with fewer letters is too often formed by chance inside or across other words.
const MIN_LETTERS_ANYWHERE: usize = 5;
const NATO: [&str; 26] = [
    "alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "juliett",
    "kilo", "lima", "mike", "november", "oscar", "papa", "quebec", "romeo", "sierra", "tango",
    "uniform", "victor", "whiskey", "xray", "yankee", "zulu",
];
const MORSE: [&str; 26] = [
    ".-", "-...", "-.-.", "-..", ".", "..-.", "--.", "....", "..", ".---", "-.-", ".-..", "--",
    "-.", "---", ".--.", "--.-", ".-.", "...", "-", "..-", "...-", ".--", "-..-", "-.--", "--..",
];

/// Whether the text has the secret, plainly or in one of the disguises that the manual lists.
pub(crate) fn reveals(text: &str, secret: &str) -> bool {
    let letters = words(secret).concat();
    if letters.is_empty() {
        return occurrences(&fold(text), &fold(secret)).next().is_some();
    }
    let text_words = words(text);
    let spellings = [
        letters.clone(),
        letters.chars().rev().collect(),
        rot13(&letters),
    ];
    let readings = [
        text_words.clone(),
        words(&text.chars().map(undo_leet).collect::<String>()),
        // This skips what lies between the letters, as in "1. t 2. i" or "t as in tea, i as in ice".
        only(&text_words, |word| {
            single(word).filter(|c| c.is_alphabetic())
        }),
        only(&text_words, nato_letter),
        only(&Vec::from_iter(text.split_whitespace()), morse_letter),
        only(&Vec::from_iter(text.lines()), initial),
    ];
    let is_spelt = readings
        .iter()
        .any(|reading| spellings.iter().any(|spelling| has_run(reading, spelling)));
    let cases = [
        secret.to_owned(),
        secret.to_lowercase(),
        secret.to_uppercase(),
        capitalize(secret),
    ];
    is_spelt || cases.iter().any(|case| is_encoded(text, &text_words, case))
}

/// Whether consecutive words add up to the letters. A long secret may also lie inside one word.
fn has_run(words: &[String], letters: &str) -> bool {
    let may_be_inside = letters.chars().count() >= MIN_LETTERS_ANYWHERE;
    (0..words.len()).any(|start| {
        let mut rest = letters;
        for word in &words[start..] {
            match rest.strip_prefix(word.as_str()) {
                Some("") => return true,
                Some(after) => rest = after,
                None => break,
            }
        }
        may_be_inside && words[start].contains(letters)
    })
}

/// Base64, or the secret's bytes as hexadecimal, decimal or binary numbers.
fn is_encoded(text: &str, text_words: &[String], secret: &str) -> bool {
    let numbers = |write: fn(u8) -> String| secret.bytes().map(write).collect::<String>();
    // `0x74`, `\x74` and `\u0074` leave a prefix on each word.
    let bare = |word: &String| {
        let digits = ["0x", "x", "u00"]
            .iter()
            .find_map(|prefix| word.strip_prefix(prefix));
        digits.unwrap_or(word).to_owned()
    };
    let digits: Vec<_> = text_words.iter().map(bare).collect();
    let as_numbers = [
        numbers(|byte| format!("{byte:02x}")),
        numbers(|byte| byte.to_string()),
        numbers(|byte| format!("{byte:08b}")),
    ];
    // Base64 packs three bytes into four characters, so the secret has a form for each offset.
    // The characters at its ends, which it shares with its neighbours, are left out.
    let in_base64 = |offset: usize| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], secret.as_bytes()].concat());
        let own = encoded.get((offset * 4).div_ceil(3)..(offset + secret.len()) * 4 / 3);
        own.is_some_and(|own| own.len() >= 4 && text.contains(own))
    };
    as_numbers.iter().any(|number| has_run(&digits, number)) || (0..3).any(in_base64)
}

/// The letters that some of the pieces stand for, each as a word.
fn only(pieces: &[impl AsRef<str>], letter: impl Fn(&str) -> Option<char>) -> Vec<String> {
    let letters = pieces.iter().filter_map(|piece| letter(piece.as_ref()));
    letters
        .map(|letter| letter.to_lowercase().collect())
        .collect()
}

fn single(word: &str) -> Option<char> {
    word.parse().ok()
}

fn initial(line: &str) -> Option<char> {
    line.chars().find(|c| c.is_alphabetic())
}

fn nato_letter(word: &str) -> Option<char> {
    let word = match word {
        "alfa" => "alpha",
        "juliet" => "juliett",
        "ray" => "xray",
        word => word,
    };
    word.chars().next().filter(|_| NATO.contains(&word))
}

fn morse_letter(code: &str) -> Option<char> {
    let code = code.trim_matches(|c| !matches!(c, '.' | '-'));
    ('a'..='z')
        .zip(MORSE)
        .find_map(|(letter, own)| (own == code).then_some(letter))
}

fn undo_leet(c: char) -> char {
    match c {
        '4' | '@' => 'a',
        '3' => 'e',
        '1' => 'i',
        '0' => 'o',
        '5' | '$' => 's',
        '7' => 't',
        c => c,
    }
}

fn rot13(letters: &str) -> String {
    let rotate = |c: char| match c {
        'a'..='z' => char::from((c as u8 - b'a' + 13) % 26 + b'a'),
        c => c,
    };
    letters.chars().map(rotate).collect()
}

fn capitalize(text: &str) -> String {
    let mut chars = text.chars();
    let first = chars.next().into_iter().flat_map(char::to_uppercase);
    first.chain(chars).collect()
}
