//! Finding the cluster the way kubectl does.

use std::path::PathBuf;

use bootc_k8s::{ApiError, Apis, Objects};
use bootc_model::{object::View, pool::Pool};

/// Selects the pods of both daemons.
pub const DAEMON_PODS: &str = "app.kubernetes.io/name in (bootc-agent,bootc-coordinator)";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, global = true, value_name = "PATH")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true)]
    context: Option<String>,
    /// The namespace that bootc-rollout is installed in
    #[arg(short, long, global = true, default_value = "bootc-system")]
    namespace: String,
}

pub struct Cluster {
    pub apis: Apis,
    pub namespace: String,
}

impl ClusterFlags {
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let client = bootc_k8s::connect(self.kubeconfig.as_deref(), self.context.clone()).await?;
        Ok(Cluster { apis: Apis::new(&client, &self.namespace), namespace: self.namespace.clone() })
    }
}

/// The objects of a kind whose CRD need not be installed.
pub async fn list_if_served<T: View>(objects: &Objects<T>) -> Result<Vec<T>, ApiError> {
    match objects.list().await {
        Err(error) if error.code == Some(404) => Ok(Vec::new()),
        listed => listed,
    }
}

/// The one line for an error, with the usual ones put in plain words.
pub fn explain(error: &anyhow::Error) -> String {
    let Some(api) = error.downcast_ref::<ApiError>() else { return format!("{error:#}") };
    match api.code {
        None => format!("the cluster does not answer; check --kubeconfig and --context ({api})"),
        Some(401) => "the cluster does not accept your credentials; log in again".to_owned(),
        Some(403) => format!("you lack a permission: {api}"),
        Some(404) if api.listed == Some(Pool::PLURAL) => {
            "bootc-rollout is not installed here: the cluster has no BootcNodePool CRD".to_owned()
        }
        Some(_) => api.to_string(),
    }
}
