//! Whether what we write to the host's `/etc` is there after a reboot.

use anyhow::Context;
use serde::Deserialize;

use super::Host;

const COMPOSEFS_CONFIG: &str = "usr/lib/composefs/setup-root-conf.toml";

impl Host {
    /// Each backend has a configuration of its own, and an image may hold both.
    pub(super) fn loses_etc(&self) -> anyhow::Result<bool> {
        if self.exists("run/ostree-booted") {
            let config = self.read("etc/ostree/prepare-root.conf")?.or(self.read("usr/lib/ostree/prepare-root.conf")?);
            return Ok(config.is_some_and(|config| by_ostree(&config)));
        }
        let config = self.read(COMPOSEFS_CONFIG)?.unwrap_or_default();
        by_composefs(&config).with_context(|| format!("cannot understand /{COMPOSEFS_CONFIG}"))
    }
}

/// `[root]` has the same key, which leaves `/etc` as it is.
fn by_ostree(config: &str) -> bool {
    let (mut section, mut transient) = ("", false);
    for line in config.lines().map(str::trim) {
        match line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("transient", value)) if section == "[etc]" => transient = matches!(value, "true" | "yes" | "1"),
            None if line.starts_with('[') => section = line,
            _ => {}
        }
    }
    transient
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SetupRoot {
    etc: Mount,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mount {
    mount: Option<String>,
    transient: bool,
}

fn by_composefs(config: &str) -> Result<bool, toml::de::Error> {
    let SetupRoot { etc } = toml::from_str(config)?;
    Ok(etc.mount.map_or(etc.transient, |mount| !matches!(&*mount, "bind" | "overlay")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_ostree_hosts_lose_their_etc() {
        for (config, lost) in [
            ("[composefs]\nenabled = yes\n", false),
            ("[etc]\n# a note\ntransient = true\n", true),
            ("[etc]\n#transient=true\n", false),
            ("[root]\ntransient=true\n", false),
            ("[etc]\r\ntransient=true\r\n[root]\r\ntransient=false", true),
        ] {
            assert_eq!(by_ostree(config), lost, "{config}");
        }
    }

    #[test]
    fn which_composefs_hosts_lose_their_etc() {
        for (config, lost) in [
            ("", false),
            ("[root]\ntransient = true\n[var]\nmount = 'none'", false),
            ("[etc]\ntransient = true # a note", true),
            ("etc.mount = \"volatile\"", true),
            ("[etc]\nmount = 'root'", true),
            ("[etc]\nmount = 'overlay'\ntransient = true", false),
        ] {
            assert_eq!(by_composefs(config), Ok(lost), "{config}");
        }
    }
}
