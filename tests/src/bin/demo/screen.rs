//! Standard output: lines that fit 80 columns, in colour only on a terminal.

use std::io::{IsTerminal, Write, stdout};

const WIDTH: usize = 80;
const INDENT: &str = "  ";

#[derive(Clone, Copy)]
pub enum Tone {
    Strong,
    Good,
    Bad,
}

#[derive(Clone, Copy)]
pub struct Screen {
    colour: bool,
}

impl Screen {
    pub fn new() -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { colour: stdout().is_terminal() && !declined }
    }

    pub fn paint(self, tone: Tone, text: &str) -> String {
        let code = match tone {
            Tone::Strong => 1,
            Tone::Good => 32,
            Tone::Bad => 31,
        };
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub fn line(self, text: &str) {
        // A reader that has left, as `head` does, is no reason to panic.
        let _ = writeln!(stdout(), "{}", text.trim_end_matches(' '));
    }

    /// Prints text that may be too wide, breaking each long line after a comma or a word.
    pub fn wrapped(self, text: &str) {
        for line in text.lines() {
            let mut rest = line.to_owned();
            while let Some((limit, _)) = rest.char_indices().nth(WIDTH)
                && let Some(at) = rest[..limit].rfind(", ").map(|comma| comma + 1).or(rest[..limit].rfind(' '))
                && at > INDENT.len()
            {
                self.line(&rest[..at]);
                rest = format!("{INDENT}{}", rest[at..].trim_start());
            }
            self.line(&rest);
        }
    }

    pub fn toned(self, tone: Tone, text: &str) {
        self.line(&self.paint(tone, text));
    }

    pub fn heading(self, text: &str) {
        self.toned(Tone::Strong, &format!("\n== {text}"));
    }
}
