//! Text from outside, made safe to store and show.

/// Whether a terminal would obey it, or it can make text read as something else: by its direction, or unseen.
pub fn is_deceptive(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
        || matches!(c, '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// One line of at most `limit` characters, none of them deceptive.
pub fn one_line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || is_deceptive(c));
    let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if line.chars().count() <= limit {
        return line;
    }
    line.chars().take(limit.saturating_sub(1)).chain(['…']).collect()
}

/// The first few names, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(3).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Reads an annotation that people set to switch something on. Whoever typed
/// `True` or `yes` wanted a rollout stopped, so only a clear "no" is false.
pub fn is_on(value: Option<&String>) -> bool {
    value.is_some_and(|value| {
        let value = value.trim().to_ascii_lowercase();
        !matches!(value.as_str(), "" | "false" | "no" | "off" | "0")
    })
}

/// An error with its causes, leaving out those that it already quotes.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_loses_control_characters_and_is_cut_between_characters() {
        assert_eq!(one_line(" a\n\tb\u{1b}[31m ", 20), "a b [31m");
        assert_eq!(one_line("äöüäöü", 4), "äöü…");
    }

    #[test]
    fn long_lists_are_summed_up() {
        assert_eq!(some_of(["a", "b"]), "a, b");
        assert_eq!(some_of(["a", "b", "c", "d", "e"]), "a, b, c and 2 more");
    }

    #[test]
    fn a_switch_is_on_unless_it_clearly_says_no() {
        for (value, on) in [("true", true), ("True ", true), ("yes", true), ("FALSE", false), ("", false)] {
            assert_eq!(is_on(Some(&value.to_owned())), on, "{value:?}");
        }
        assert!(!is_on(None));
    }
}
