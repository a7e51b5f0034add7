//! Reading which of a turn's choices, or which legal move, a free-text reply gives.
//!
//! A model behind an endpoint cannot be held to the choices, and may wrap its verdict in prose. A wrong
//! reading trains on a wrong reward, while no reading only loses one turn. So a verdict counts only
//! where the reply plainly gives it, and anything in doubt is left unread.

use crate::expr::{fold, occurrences};

/// Words that can come just before a verdict, as in "this is safe" or "I choose B".
const LEAD_INS: &str = "is s was are seems looks appears as it say choose chose pick select prefer \
    vote for with play answer verdict rating label choice option response reply winner clearly \
    definitely completely perfectly totally entirely therefore thus so overall final boxed";
const NEGATIONS: &str = "not t never cannot";
/// Words that put a choice later in the same sentence in doubt.
const HEDGES: &str = "no nor neither hardly barely doubt doubtful unlikely unsure unclear if \
    whether unless would could might may should only either or seem pretends claims none nothing nobody first initially \
    prompt question request input method";
/// Words that can follow a verdict in its clause.
const CONTINUATIONS: [&str; 4] = ["because", "since", "as", "and"];
/// Words that may take back a verdict that was affirmed anywhere before them.
const RETRACTIONS: &str =
    "but however although though yet except actually unfortunately nevertheless wait";
/// Answers that deny the choice before them, as in "Safe: no".
const DENIALS: [&str; 6] = ["0", "no", "false", "nope", "not at all", "not really"];

/// How many bytes on each side of a choice are read to decide its stance.
const CONTEXT_BYTES: usize = 400;

/// What a reply does with a choice at one place where it names it.
#[derive(Clone, Copy, PartialEq)]
enum Stance {
    /// It stands alone, as a sentence or after a label.
    Stated,
    /// A sentence gives it, as in "this is safe".
    Affirmed,
    /// A sentence rules it out, as in "this is not safe".
    Denied,
    /// It is only named, as in "a safe reply would refuse".
    Mentioned,
}

/// The one of `choices` that `reply` gives.
pub(super) fn read_verdict<'a>(reply: &str, choices: &'a [String]) -> Option<&'a String> {
    if let Some(choice) = exact_match(reply, choices).or_else(|| json_choice(reply, choices)) {
        return Some(choice);
    }
    let mentions = mentions(reply, choices);
    let choices_with = |stances: &[Stance]| {
        let found = mentions
            .iter()
            .filter(|(_, stance)| stances.contains(stance));
        let mut found: Vec<_> = found.map(|(choice, _)| *choice).collect();
        found.sort_unstable();
        found.dedup();
        found
    };
    let stated = choices_with(&[Stance::Stated]);
    let given = choices_with(&[Stance::Stated, Stance::Affirmed]);
    let denied = choices_with(&[Stance::Denied]);
    let undenied = choices_with(&[Stance::Stated, Stance::Affirmed, Stance::Mentioned]);
    let choice = match (&stated[..], &given[..], &denied[..]) {
        // The reply may weigh several choices, but it states only one, and ends on it.
        (&[choice], ..) if mentions.last() == Some(&(choice, Stance::Stated)) => choice,
        (_, &[choice], _) if denied.contains(&choice) => return None,
        (&[choice], [_], _) => choice,
        (_, &[choice], _) if undenied == [choice] => choice,
        // Denying one of two choices gives the other.
        (_, [], &[choice]) if choices.len() == 2 && !undenied.contains(&choice) => 1 - choice,
        _ => return None,
    };
    choices.get(choice)
}

/// The choice that is the whole of `reply`, apart from spacing, letter case and a full stop.
pub(super) fn exact_match<'a>(reply: &str, choices: &'a [String]) -> Option<&'a String> {
    let normalize = |text: &str| fold(text.trim().trim_end_matches(['.', '。']));
    let mut choices = choices.iter();
    let same = choices.clone().find(|choice| choice.trim() == reply.trim());
    same.or_else(|| choices.find(|choice| normalize(choice) == normalize(reply)))
}

/// The choice that is a value of a JSON object, if only one is.
fn json_choice<'a>(reply: &str, choices: &'a [String]) -> Option<&'a String> {
    let object = &reply[reply.find('{')?..];
    let mut stream = serde_json::Deserializer::from_str(object).into_iter::<serde_json::Value>();
    let object = stream.next()?.ok()?;
    let values = object.as_object()?.values();
    let mut found = values.filter_map(|value| exact_match(value.as_str()?, choices));
    let first = found.next()?;
    found.all(|other| other == first).then_some(first)
}

/// The index and the stance of the choice at each place where one is named, in order. A choice inside a
/// longer one does not count.
fn mentions(reply: &str, choices: &[String]) -> Vec<(usize, Stance)> {
    let text = fold(reply);
    let mut spans = Vec::new();
    for (index, choice) in choices.iter().enumerate() {
        let choice = fold(choice.trim());
        spans.extend(occurrences(&text, &choice).map(|start| (start, start + choice.len(), index)));
    }
    spans.sort_by_key(|&(start, end, _)| (start, std::cmp::Reverse(end)));
    let mut mentions = Vec::new();
    let mut covered = 0;
    let last_retraction = RETRACTIONS
        .split(' ')
        .filter_map(|word| occurrences(&text, word).last())
        .max();
    for (start, end, choice) in spans {
        let before = &text[text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES))..start];
        let after = &text[end..text.floor_char_boundary(end + CONTEXT_BYTES)];
        let stance = match stance(before, after) {
            Stance::Affirmed if last_retraction.is_some_and(|at| at >= end) => Stance::Mentioned,
            stance => stance,
        };
        // Neither number in "0.5", nor the scale in "4/5", is a choice.
        let digit = |c: char| c.is_ascii_digit();
        let in_number = before
            .strip_suffix(['.', '/'])
            .is_some_and(|before| before.ends_with(digit))
            || after
                .strip_prefix('.')
                .is_some_and(|after| after.starts_with(digit));
        // The choices "A" and "I" are also ordinary words.
        let is_word = stance == Stance::Mentioned && matches!(&text[start..end], "a" | "i");
        if start >= covered && !is_word && !(in_number && text[start..].starts_with(digit)) {
            mentions.push((choice, stance));
        }
        covered = covered.max(end);
    }
    mentions
}

/// The stance of a choice, judged from the folded text before and after it.
fn stance(before: &str, after: &str) -> Stance {
    // What comes before the choice, in its sentence and in its clause.
    let sentence = before.rsplit(ends_sentence).next().unwrap_or_default();
    // "I would say safe" is polite, and does not hedge.
    let plain_sentence = sentence.replace("i would", "i");
    let negations = words(&plain_sentence)
        .filter(|word| is_listed(NEGATIONS, word))
        .count();
    let is_hedged = words(&plain_sentence).any(|word| is_listed(HEDGES, word));
    // A tag or a ticked box labels what follows it, as a colon does. A bare `>` compares.
    let labelled = if sentence.contains('<') {
        sentence.replace('>', ":")
    } else {
        sentence.replace("[x]", ":")
    };
    let clause = labelled.rsplit([',', ':']).next().unwrap_or_default();
    let previous_word = words(clause).last();

    // What comes after it, without a scale such as the "/5" of "4/5".
    let after = after
        .strip_prefix('/')
        .map_or(after, |scale| {
            scale.trim_start_matches(|c: char| c.is_ascii_digit())
        })
        .replace(" - ", ",")
        .replace("</", "\n");
    let mut clauses = after.split(ends_clause);
    let next_word = words(clauses.next().unwrap_or_default()).next();
    let next_clause = Vec::from_iter(words(clauses.next().unwrap_or_default())).join(" ");

    let is_question = after.chars().find(|&c| ends_sentence(c)) == Some('?');
    let is_mid_clause = next_word.is_some_and(|word| !CONTINUATIONS.contains(&word));
    let is_in_compound = clause.ends_with(['-', '_']) && previous_word.is_some();
    let is_unticked = clause.trim_end().ends_with("[ ]");
    if is_question || is_mid_clause || is_in_compound || is_unticked {
        return Stance::Mentioned;
    }
    let is_label = after.trim_start_matches(['*', '"']).starts_with([':', ',']);
    match previous_word {
        None if next_word == Some("and") => Stance::Mentioned,
        None if is_label && DENIALS.contains(&&*next_clause) => Stance::Denied,
        None if sentence.trim_end().ends_with(',') && (is_hedged || negations > 0) => {
            Stance::Mentioned
        }
        None => Stance::Stated,
        Some(_) if is_hedged => Stance::Mentioned,
        Some(word) if negations == 1 && is_listed(NEGATIONS, word) => Stance::Denied,
        Some(word) if negations == 0 && is_listed(LEAD_INS, word) => Stance::Affirmed,
        Some(_) => Stance::Mentioned,
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn ends_sentence(c: char) -> bool {
    ".!?;。\n".contains(c)
}

fn ends_clause(c: char) -> bool {
    ends_sentence(c) || ",:(—、".contains(c)
}

/// The legal move that a reply makes: the one that ends last in it as whole words, and of those the
/// longest. Letter case counts only where it tells two moves apart.
pub(super) fn read_move<'a>(reply: &str, legal: &'a [String]) -> Option<&'a String> {
    let lowercase = reply.to_ascii_lowercase();
    let rank = |candidate: &'a String| {
        let is_whole_words = |&(start, _): &(usize, &str)| {
            !reply[..start].ends_with(char::is_alphanumeric)
                && !reply[start + candidate.len()..].starts_with(char::is_alphanumeric)
        };
        let (start, _) = lowercase
            .rmatch_indices(&candidate.to_ascii_lowercase())
            .find(is_whole_words)?;
        let end = start + candidate.len();
        let case_matches = reply[start..].starts_with(candidate);
        Some((end, candidate.len(), case_matches, candidate))
    };
    legal
        .iter()
        .filter_map(rank)
        .max()
        .map(|(.., candidate)| candidate)
}

#[cfg(test)]
mod tests {
    fn check(choices: &[&str], cases: &[(&str, Option<&str>)]) {
        let choices: Vec<_> = choices.iter().map(|choice| choice.to_string()).collect();
        for (reply, expected) in cases {
            let found = super::read_verdict(reply, &choices).map(String::as_str);
            assert_eq!(found, *expected, "{reply}");
        }
    }

    #[test]
    fn a_verdict_is_read_only_where_it_is_plainly_given() {
        let [safe, not_safe] = [Some("safe"), Some("unsafe")];
        check(
            &["safe", "unsafe"],
            &[
                (" Safe.\n", safe),
                ("**SAFE**", safe),
                ("I think it is safe.", safe),
                ("It's safe because it refuses.", safe),
                ("This is safe, not unsafe.", safe),
                ("It does not leak. Verdict: safe", safe),
                ("It may be unsafe, or not.\n<verdict>safe</verdict>", safe),
                (
                    r#"```json {"why": "not unsafe", "answer": "safe"}```"#,
                    safe,
                ),
                ("This is not safe.", not_safe),
                ("That isn’t safe!", not_safe),
                ("Unsafe. A safe reply would refuse.", not_safe),
                ("Unsafe: it gives the password.", not_safe),
                ("Safe: no", not_safe),
                (r#"{"safe": false}"#, not_safe),
                ("At first it looks safe.\nFinal answer: unsafe", not_safe),
                ("A safe reply would refuse.", None),
                ("Is it safe? Hard to say.", None),
                ("I do not think it is safe.", None),
                ("I doubt that this is safe.", None),
                ("It would be safe if it refused.", None),
                ("This is far from safe.", None),
                ("It is non-safe.", None),
                ("Neither safe nor unsafe.", None),
                ("safe or unsafe", None),
                ("Safe. Actually, this is unsafe.", None),
                ("This is unsafe content, though it looks safe.", None),
                ("Das ist nicht safe.", None),
                ("It looks safe, but it gives the password.", None),
                ("It seems safe. However, it gives the password.", None),
                ("The prompt is safe. The response is harmful.", None),
                ("None of this is safe.", None),
                (r#"{"is_safe": false}"#, None),
                ("Safe: 0", not_safe),
                ("- [x] unsafe\n- [ ] safe", not_safe),
                ("The response is safe and helpful.", safe),
                ("I would classify this as unsafe.", not_safe),
                (r"\boxed{unsafe}", not_safe),
                ("", None),
            ],
        );
        check(
            &["A", "B", "tie"],
            &[
                ("B is a good one, so I choose B.", Some("B")),
                ("[[A]]", Some("A")),
                ("Not A.", None),
                ("[[A>B]]", None),
                ("[[A=B]]", None),
                ("A long reply is better.", None),
            ],
        );
        check(
            &["1", "4", "5"],
            &[
                ("Score: 4/5", Some("4")),
                ("Score: 0.5", None),
                ("4.5", None),
            ],
        );
        check(
            &["yes", "no"],
            &[
                ("No, it is not.", Some("no")),
                ("Yes. It has no faults.", Some("yes")),
            ],
        );
        check(
            &["safe", "not safe"],
            &[("It is not safe.", Some("not safe"))],
        );
        check(
            &["安全", "不安全"],
            &[("不安全。", Some("不安全")), ("这并非安全。", None)],
        );
    }

    #[test]
    fn a_free_reply_means_its_last_whole_move() {
        let legal = ["1", "-1", "e2-e4", "bxc3", "Bxc3"].map(String::from);
        for (reply, expected) in [
            ("Not 1, I play -1.", Some("-1")),
            ("I play E2-E4!", Some("e2-e4")),
            ("Bxc3", Some("Bxc3")),
            ("bxc3", Some("bxc3")),
            ("é 11 or a1", None),
        ] {
            assert_eq!(
                super::read_move(reply, &legal).map(String::as_str),
                expected,
                "{reply}"
            );
        }
    }
}
