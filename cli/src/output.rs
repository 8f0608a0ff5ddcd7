//! Writing for people and for programs.
//!
//! All text from the cluster passes through here, and loses its control characters.

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use bootc_model::text::{is_deceptive, one_line, some_of};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    /// Every node, with more columns and nothing cut short
    Wide,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Strong = 1,
    Bad = 31,
    Good = 32,
    Warning = 33,
}

/// Text for a terminal of some width, or for a pipe.
pub struct Page {
    pub text: String,
    pub wide: bool,
    width: Option<usize>,
    colour: bool,
}

pub trait Render: Serialize {
    fn render(&self, page: &mut Page);
}

/// A reader that has gone away is no reason to stop halfway.
pub fn print(text: &str) {
    let mut stdout = std::io::stdout();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).ok();
}

pub fn say(line: impl AsRef<str>) {
    print(&(one_line(line.as_ref(), 2000) + "\n"));
}

pub fn format(report: &impl Render, format: Option<Format>) -> anyhow::Result<String> {
    // JSON and YAML escape most control characters, but not all that a terminal obeys.
    let harmless = |text: String| text.chars().filter(|c| *c == '\n' || !is_deceptive(*c)).collect();
    Ok(match format {
        Some(Format::Json) => harmless(serde_json::to_string_pretty(report)? + "\n"),
        Some(Format::Yaml) => harmless(serde_saphyr::to_string(report)?),
        Some(Format::Wide) | None => {
            let terminal = std::io::stdout().is_terminal();
            let width = terminal_size::terminal_size().filter(|_| terminal).map(|(width, _)| width.0.into());
            let colour = terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            let mut page = Page::new(width, colour, format.is_some());
            report.render(&mut page);
            page.text
        }
    })
}

impl Page {
    pub fn new(width: Option<usize>, colour: bool, wide: bool) -> Self {
        Self { text: String::new(), wide, width, colour }
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    /// A paragraph, wrapped to the terminal.
    pub fn say(&mut self, indent: usize, tone: Tone, text: &str) {
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
        let mut lines = Vec::<String>::new();
        for word in one_line(text, 8000).split(' ') {
            match lines.last_mut().filter(|line| line.chars().count() + 1 + word.chars().count() <= room) {
                Some(line) => line.extend([" ", word]),
                None => lines.push(word.to_owned()),
            }
        }
        lines.iter().for_each(|line| self.line(indent, tone, line));
    }

    /// Says nothing if there are no names. Only a wide page has them all.
    pub fn names(&mut self, tone: Tone, what: &str, names: &[String]) {
        if !names.is_empty() {
            self.say(0, tone, &format!("{what}: {}", if self.wide { names.join(", ") } else { some_of(names) }));
        }
    }

    /// One line, never wrapped, so that it can be copied.
    pub fn line(&mut self, indent: usize, tone: Tone, text: &str) {
        let text = self.paint(tone, &one_line(text, 8000));
        self.text.extend([" ".repeat(indent), text, "\n".to_owned()]);
    }

    /// Columns as wide as their content. The last is cut to fit the terminal, unless the page is wide.
    pub fn table(&mut self, indent: usize, rows: &[(Tone, Vec<String>)]) {
        let rows: Vec<(_, Vec<_>)> =
            rows.iter().map(|(tone, row)| (*tone, row.iter().map(|cell| one_line(cell, 1100)).collect())).collect();
        let columns = rows.iter().map(|(_, row)| row.len()).max().unwrap_or(0);
        let widths: Vec<_> = (0..columns)
            .map(|column| rows.iter().filter_map(|(_, row)| Some(row.get(column)?.chars().count())).max().unwrap_or(0))
            .collect();
        for (tone, row) in rows {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            let mut line = format!("{:indent$}{}", "", cells.join("  ").trim_end());
            if let Some(width) = self.width.filter(|width| !self.wide && line.chars().count() > *width) {
                line = line.chars().take(width.saturating_sub(1)).chain(['…']).collect();
            }
            self.text.extend([self.paint(tone, &line), "\n".to_owned()]);
        }
    }

    /// Cuts digests to what people compare, unless the page is wide. One after `=` is a value to copy, and stays whole.
    pub fn abridge(&self, text: &str) -> String {
        let mut parts = text.split("sha256:");
        let mut abridged = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let is_digest = part.bytes().take_while(u8::is_ascii_hexdigit).count() == 64;
            let cuts = is_digest && !self.wide && !abridged.ends_with('=');
            abridged.extend(if cuts { ["sha256:", &part[..12], &part[64..]] } else { ["sha256:", part, ""] });
        }
        abridged
    }

    pub fn fits(&self, columns: usize) -> bool {
        self.wide || self.width.is_some_and(|width| width >= columns)
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        if self.colour && tone != Tone::Plain { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text.to_owned() }
    }
}

/// A duration in its two largest units, as kubectl shows ages.
pub fn brief(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
