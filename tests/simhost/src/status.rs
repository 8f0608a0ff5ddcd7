//! The document that `bootc status --json --format-version 1` prints.

use serde_json::{Value, json};

use crate::state::{Entry, Origin, State};

pub fn document(state: &State) -> String {
    if state.options.not_ostree {
        return of_no_host();
    }
    let staged = state.staged.as_ref();
    let queued = state.rollback_queued != state.options.composefs;
    envelope(
        json!({
            "image": state.spec().map(reference),
            "bootOrder": if queued { "rollback" } else { "default" },
        }),
        json!({
            "staged": staged.map(|staged| entry(state, &staged.entry, staged.locked)),
            "booted": entry(state, &state.booted, false),
            "rollback": state.rollback.as_ref().map(|rollback| entry(state, rollback, false)),
            "rollbackQueued": queued,
            "readOnly": state.options.read_only,
            "type": state.booted.origin.as_ref().map(|_| "bootcHost"),
            "usrOverlay": null,
        }),
    )
}

/// What bootc prints where it finds no ostree system, or takes itself to be in a container.
pub fn of_no_host() -> String {
    envelope(
        json!({"image": null, "bootOrder": "default"}),
        json!({"staged": null, "booted": null, "rollback": null, "rollbackQueued": false, "type": null}),
    )
}

fn envelope(spec: Value, status: Value) -> String {
    json!({
        "apiVersion": "org.containers.bootc/v1",
        "kind": "BootcHost",
        "metadata": {"name": "host"},
        "spec": spec,
        "status": status,
    })
    .to_string()
}

fn entry(state: &State, entry: &Entry, locked: bool) -> Value {
    let image = entry.origin.as_ref().map(|origin| {
        json!({
            "image": reference(origin),
            "version": entry.image.version,
            "timestamp": entry.image.created,
            "imageDigest": entry.image.digest,
            "architecture": entry.image.architecture,
        })
    });
    let mut value = json!({
        "image": image,
        "cachedUpdate": null,
        "incompatible": entry.layered_packages,
        "pinned": false,
        "store": "ostreeContainer",
        "ostree": {
            "stateroot": "default",
            // A real commit is derived from the image, and its checksum is never the digest.
            "checksum": entry.image.digest.chars().rev().take(64).collect::<String>(),
            "deploySerial": entry.copy,
        },
        "composefs": null,
    });
    if state.options.composefs {
        let verity = value["ostree"].take()["checksum"].take();
        value["composefs"] = json!({"verity": verity, "bootType": "Uki", "bootloader": "systemd"});
        value["store"] = Value::Null;
    }
    if !state.options.has_old_bootc() {
        value["softRebootCapable"] = state.soft_reboot_capable(entry).into();
        value["downloadOnly"] = locked.into();
    }
    value
}

fn reference(origin: &Origin) -> Value {
    let mut value = json!({"image": origin.reference, "transport": origin.transport});
    if origin.enforce_sigpolicy {
        value["signature"] = "containerPolicy".into();
    }
    value
}
