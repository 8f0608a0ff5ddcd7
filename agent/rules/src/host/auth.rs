//! Merging the pool's pull credentials with the host's own.
//!
//! bootc reads only the first auth file that exists, so ours in `/run` must
//! repeat the host's entries. It also carries its own undo, under a key that
//! bootc ignores, so that one rename changes both.

use bootc_model::image::{
    PinnedImage,
    login::{scope_of, scopes},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub const AUTH_FILE: &str = "run/ostree/auth.json";
const MARK: &str = "bootc.dev/rollout";

/// The text of an auth file, which never appears in `Debug` output.
#[derive(Clone, PartialEq, Hash)]
pub struct AuthText(pub String);

impl std::fmt::Debug for AuthText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("<credentials>")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct AuthFiles {
    /// `/run/ostree/auth.json`, which we write.
    pub runtime: Option<AuthText>,
    /// The one in `/etc` or `/usr`, which it hides.
    pub persistent: Option<AuthText>,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    /// The file that was there before ours.
    original: Option<String>,
    wrote: Map<String, Value>,
}

impl AuthFiles {
    /// What the runtime file should be with `ours` on the host for pulling `images`, or without any.
    /// The error names a file and never quotes it.
    pub fn wanted(&self, ours: Option<&AuthText>, images: &[&PinnedImage]) -> Result<Option<AuthText>, &'static str> {
        let original = self.without_ours();
        let Some(ours) = ours else { return Ok(original.map(AuthText)) };
        let base = original.as_ref().or(self.persistent.as_ref().map(|text| &text.0));
        let mut file = base
            .map_or(Some(Map::new()), |text| object(text))
            .ok_or("the host's ostree/auth.json is not a JSON object")?;
        let ours = entries(&object(&ours.0).ok_or("the copy of the pull secret is not a JSON object")?);
        let mut wrote = entries(&file);
        wrote.extend(ours.clone());
        for image in images {
            let covering = |scope| ours.iter().find(|(key, _)| scope_of(key) == scope_of(scope));
            let Some((_, login)) = scopes(image.repository()).find_map(covering) else { continue };
            // The host asks a helper for the registry first, and then takes the most specific key.
            if let Some(helpers) = file.get_mut("credHelpers").and_then(Value::as_object_mut) {
                helpers.remove(image.registry());
            }
            if scopes(image.repository()).find_map(|scope| wrote.get(scope)) != Some(login) {
                wrote.insert(image.repository().to_owned(), login.clone());
            }
        }
        file.insert("auths".into(), json!(wrote));
        file.insert(MARK.into(), json!(Mark { original, wrote }));
        Ok(Some(AuthText(json!(file).to_string())))
    }

    /// The runtime file as it would be had we never written it, with the entries that others have set since.
    fn without_ours(&self) -> Option<String> {
        let text = &self.runtime.as_ref()?.0;
        let marked = object(text).and_then(|file| Some((Mark::deserialize(file.get(MARK)?).ok()?, entries(&file))));
        let Some((mark, mut foreign)) = marked else { return Some(text.clone()) };
        foreign.retain(|registry, entry| mark.wrote.get(registry) != Some(entry));
        if foreign.is_empty() {
            return mark.original;
        }
        let base = mark.original.as_ref().or(self.persistent.as_ref().map(|text| &text.0));
        let mut file = base.and_then(|text| object(text)).unwrap_or_default();
        let mut kept = entries(&file);
        kept.extend(foreign);
        file.insert("auths".into(), json!(kept));
        Some(json!(file).to_string())
    }
}

fn object(text: &str) -> Option<Map<String, Value>> {
    if text.trim().is_empty() { Some(Map::new()) } else { serde_json::from_str(text).ok() }
}

fn entries(file: &Map<String, Value>) -> Map<String, Value> {
    file.get("auths").and_then(Value::as_object).cloned().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(auths: Value) -> Option<AuthText> {
        Some(AuthText(format!("{:#}", json!({"auths": auths}))))
    }

    fn auths(text: &Option<AuthText>) -> Value {
        json!(entries(&object(&text.as_ref().unwrap().0).unwrap()))
    }

    #[test]
    fn ours_are_merged_over_the_file_that_bootc_would_have_used_and_undone_to_the_byte() {
        let ours = file(json!({"a": "ours"}));
        for (runtime, persistent, merged) in [
            (None, None, json!({"a": "ours"})),
            (None, file(json!({"a": "etc", "b": "etc"})), json!({"a": "ours", "b": "etc"})),
            (file(json!({"c": "run"})), file(json!({"b": "etc"})), json!({"a": "ours", "c": "run"})),
        ] {
            let before = AuthFiles { runtime, persistent };
            let after = AuthFiles { runtime: before.wanted(ours.as_ref(), &[]).unwrap(), ..before.clone() };
            assert_eq!(auths(&after.runtime), merged);
            assert_eq!(after.wanted(ours.as_ref(), &[]).unwrap(), after.runtime);
            assert_eq!(after.wanted(None, &[]).unwrap(), before.runtime);
        }
    }

    #[test]
    fn the_pools_login_wins_for_its_repository_and_the_host_keeps_its_others() {
        let image = format!("r.example/team/os@sha256:{}", "a".repeat(64)).parse().unwrap();
        for (hosts, ours, merged) in [
            (
                json!({"r.example": "h"}),
                json!({"r.example/team": "p"}),
                json!({"r.example": "h", "r.example/team": "p"}),
            ),
            (
                json!({"r.example/team": "h"}),
                json!({"r.example": "p"}),
                json!({"r.example": "p", "r.example/team": "h", "r.example/team/os": "p"}),
            ),
            (
                json!({"r.example": "h"}),
                json!({"https://r.example/v1/": "p"}),
                json!({"r.example": "h", "https://r.example/v1/": "p", "r.example/team/os": "p"}),
            ),
        ] {
            let helpers = json!({"r.example": "cloud", "other.example": "cloud"});
            let runtime = Some(AuthText(json!({"auths": hosts, "credHelpers": helpers}).to_string()));
            let before = AuthFiles { runtime, persistent: None };
            let after = AuthFiles { runtime: before.wanted(file(ours).as_ref(), &[&image]).unwrap(), persistent: None };
            assert_eq!(auths(&after.runtime), merged);
            let written = object(&after.runtime.as_ref().unwrap().0).unwrap();
            assert_eq!(written["credHelpers"], json!({"other.example": "cloud"}));
            assert_eq!(after.wanted(None, &[]).unwrap(), before.runtime);
        }
    }

    #[test]
    fn an_entry_added_to_our_file_outlives_ours() {
        let written = AuthFiles::default().wanted(file(json!({"a": "ours"})).as_ref(), &[]).unwrap().unwrap();
        let mut edited = object(&written.0).unwrap();
        edited["auths"]["b"] = json!("by hand");
        let files = AuthFiles { runtime: Some(AuthText(json!(edited).to_string())), persistent: None };
        assert_eq!(auths(&files.wanted(None, &[]).unwrap()), json!({"b": "by hand"}));
    }

    #[test]
    fn a_file_that_we_cannot_parse_is_left_alone() {
        let files = AuthFiles { runtime: Some(AuthText("{secret".into())), persistent: None };
        assert!(files.wanted(file(json!({})).as_ref(), &[]).is_err());
        assert_eq!(files.wanted(None, &[]).unwrap(), files.runtime);
    }
}
