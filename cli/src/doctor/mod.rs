//! `kubectl bootc doctor`: checks of the installation.

mod checks;
pub mod checkup;
pub mod extras;

use bootc_k8s::ApiError;

use self::{
    checkup::{Check, Checkup, Grade},
    extras::Extras,
};
use crate::{
    cluster::{Cluster, explain},
    exit::Exit,
    output::{self, Format},
    survey::Survey,
};

pub async fn run(cluster: &Cluster, format: Option<Format>) -> anyhow::Result<Exit> {
    let checkup = match Survey::take(cluster).await {
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|error| error.code == Some(404)) => {
            Checkup { checks: vec![Check { name: "crd", result: Grade::Failed, message: explain(&error) }] }
        }
        survey => Checkup::of(&survey?, &Extras::read(cluster).await),
    };
    output::print(&output::format(&checkup, format)?);
    Ok(if checkup.checks.iter().any(|check| check.result == Grade::Failed) { Exit::Trouble } else { Exit::Done })
}
