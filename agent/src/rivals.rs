//! Other programs that update or reboot this node, known by their pods.

use std::collections::BTreeSet;

use bootc_shared::{pod::Pod, report::Report};

pub type Rivals = BTreeSet<&'static str>;

const KNOWN: [&str; 2] = ["kured", "bootc-operator"];

pub fn among(pods: &[Pod]) -> Rivals {
    pods.iter().filter_map(rival).collect()
}

pub fn note(rival: &str) -> String {
    format!("This node is also managed by {rival}, whose reboots take no slot; use only one of us.")
}

/// Those that we named before we were restarted, which stand until we have seen the pods.
pub fn noted(report: &Report) -> Rivals {
    let message = report.message.as_deref().unwrap_or_default();
    KNOWN.into_iter().filter(|rival| message.contains(&note(rival))).collect()
}

fn rival(pod: &Pod) -> Option<&'static str> {
    let mut names = ["app.kubernetes.io/name", "name", "k8s-app"].into_iter().filter_map(|key| pod.labels.get(key));
    names.find_map(|name| KNOWN.into_iter().find(|rival| *rival == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_outlasts_a_restart() {
        let report = Report { message: Some(format!("It runs its target. {}", note("kured"))), ..Report::default() };
        assert_eq!([noted(&report), noted(&Report::default())], [Rivals::from(["kured"]), Rivals::new()]);
    }
}
