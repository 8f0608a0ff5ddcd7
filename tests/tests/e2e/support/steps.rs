//! Small steps that stories of several kinds take.

use simhost::{Faults, Power};

use super::*;

pub async fn edit(s: &Scenario, pool: &str, spec: Value) -> Result<Object> {
    s.patch(Kind::Pool, pool, json!({"spec": spec})).await
}

pub fn set_faults(s: &Scenario, node: &str, change: impl FnOnce(&mut Faults)) -> Result<()> {
    s.machine(node)?.host().set_faults(change)
}

pub async fn slot_of(s: &Scenario, node: &str) -> Result<Option<Object>> {
    Ok(s.list(Kind::Slot).await?.into_iter().find(|slot| slot["spec"]["holderIdentity"] == node))
}

pub async fn wait_off(s: &Scenario, node: &str) -> Result<()> {
    until(&format!("{node} to go down"), async || Ok(s.machine(node)?.host().power()? == Power::Off)).await
}
