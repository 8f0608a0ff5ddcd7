//! Command lines, parsed strictly: a flag that is not simulated is an error, never ignored.

use anyhow::{Context, Result, bail};

pub struct Args<'a> {
    flags: Vec<(&'a str, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Args<'a> {
    /// `known` lists the flags. One that takes a value ends in `=`, and aliases follow a `|`.
    pub fn parse(args: &'a [String], known: &[&'a str]) -> Result<Self> {
        let mut parsed = Self { flags: Vec::new(), operands: Vec::new() };
        let mut rest = args.iter().map(String::as_str);
        while let Some(arg) = rest.next() {
            if arg == "--" {
                parsed.operands.extend(&mut rest);
            } else if arg.starts_with('-') {
                let (given, inline) = arg.split_once('=').map_or((arg, None), |(flag, value)| (flag, Some(value)));
                let names = |spec: &'a str| spec.trim_end_matches('=').split('|');
                let Some(spec) = known.iter().find(|spec| names(spec).any(|name| name == given)) else {
                    bail!("unexpected argument '{given}' found");
                };
                let value = match (spec.ends_with('='), inline) {
                    (true, Some(value)) => value,
                    (true, None) => rest.next().with_context(|| format!("a value is required for '{given}'"))?,
                    (false, Some(value)) => bail!("unexpected value '{value}' for '{given}' found"),
                    (false, None) => "",
                };
                parsed.flags.push((names(spec).next().unwrap_or(given), value));
            } else {
                parsed.operands.push(arg);
            }
        }
        Ok(parsed)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.value(flag).is_some()
    }

    pub fn value(&self, flag: &str) -> Option<&'a str> {
        self.values(flag).last()
    }

    pub fn values(&self, flag: &str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |(name, _)| *name == flag).map(|(_, value)| *value)
    }
}
