//! Faults of a host, and of the registry that it pulls from.

use std::time::Duration;

use simhost::Power;
use testbed::{RegistryFault, StatusCode};
use tokio::time::sleep;

use super::{Evidence, Scene};
use crate::cluster::{Kind, ours};

/// One passes unseen; after the other the Node is NotReady.
const OUTAGES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(13)];

pub async fn cut_power(scene: &Scene<'_>) -> Evidence {
    let (machine, outage) = (scene.cluster.machine(scene.node)?, scene.pick(&OUTAGES));
    let was_up = matches!(machine.host().power()?, Power::Up(_));
    machine.power_off().await?;
    let phase = ours(&scene.cluster.get(Kind::Node, scene.node).await?, "phase").to_owned();
    scene.release().await?;
    sleep(outage).await;
    machine.power_on().await?;
    // Another fault may have moved the node on at the last moment.
    let as_meant = format!("{:?}", scene.strike.fault).ends_with(&phase);
    Ok((was_up && as_meant).then(|| format!("the host was off for {} s in {phase}", outage.as_secs())))
}

/// The first cut, after the commit, is what makes the node fail.
pub async fn cut_power_twice(scene: &Scene<'_>) -> Evidence {
    cut_power(scene).await?;
    if scene.node_says(&[r#""bootc.dev/phase":"Failed""#]).await? { cut_power(scene).await } else { Ok(None) }
}

pub async fn fill_disk(scene: &Scene<'_>) -> Evidence {
    let machine = scene.cluster.machine(scene.node)?;
    machine.host().set_faults(|faults| faults.disk_full = true)?;
    scene.release().await?;
    let reported = scene.node_says(&["No space left on device"]).await?;
    sleep(Duration::from_secs(3)).await;
    machine.host().set_faults(|faults| faults.disk_full = false)?;
    Ok(reported.then(|| "the node reported that there is no space left".to_owned()))
}

pub async fn hang_bootc(scene: &Scene<'_>) -> Evidence {
    let machine = scene.cluster.machine(scene.node)?;
    machine.host().set_faults(|faults| faults.bootc_hangs = true)?;
    scene.release().await?;
    let reported = scene.node_says(&["did not finish within", "(timeout)"]).await?;
    machine.host().set_faults(|faults| faults.bootc_hangs = false)?;
    Ok(reported.then(|| "the node reported that bootc ran out of time".to_owned()))
}

pub async fn flap_registry(scene: &Scene<'_>) -> Evidence {
    let registry = scene.cluster.registry();
    let broken = RegistryFault::Status(StatusCode::BAD_GATEWAY);
    registry.fail(broken);
    scene.release().await?;
    let reported = scene.node_says(&["HTTP status: 502"]).await?;
    for fault in [RegistryFault::Throttle { retry_after: Duration::from_secs(2) }, RegistryFault::Hang, broken] {
        registry.fail(fault);
        sleep(Duration::from_secs(2)).await;
        registry.heal();
        sleep(Duration::from_millis(500)).await;
    }
    Ok(reported.then(|| "the node reported the registry's 502".to_owned()))
}
