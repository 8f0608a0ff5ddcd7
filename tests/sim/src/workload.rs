//! Each pool's workload: one pod on each of its machines, which only that machine can run.

use bootc_coordinator_rules::Work;
use bootc_model::workload::{Baseline, Standing, Workload};

use crate::{cluster::Cluster, image::Image, machine::Machine, setup::pool_name};

pub fn of_pool(pool: usize) -> Workload {
    Workload { kind: "StatefulSet".into(), name: pool_name(pool), uid: pool_name(pool), ..Workload::default() }
}

impl Machine {
    fn serves(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| pod.ready && !pod.terminating)
    }
}

impl Cluster {
    pub fn standing(&self, workload: &Workload) -> Standing {
        let machines = || self.machines.iter().filter(|machine| pool_name(machine.setup.pool) == workload.uid);
        let nodes = |such: fn(&Machine) -> bool| machines().filter(move |it| such(it)).map(|it| it.name.clone());
        let (ready, wanted) = (nodes(Machine::serves).count() as i32, machines().count() as i32);
        Standing {
            ready,
            wanted: Some(wanted),
            whole: ready == wanted,
            template: Some(String::new()),
            ready_on: nodes(Machine::serves).collect(),
            crashing_on: nodes(|machine| machine.pod.as_ref().is_some_and(|pod| pod.crashing)).collect(),
        }
    }

    pub fn baseline(&self, workload: &Workload) -> Baseline {
        let Standing { ready, whole, template, .. } = self.standing(workload);
        Baseline { workload: workload.clone(), controller: workload.uid.clone(), ready_before: ready, whole, template }
    }

    pub fn work_on(&self, updated: &[String]) -> Work {
        match updated.iter().any(|name| self.machines[Machine::index(name)].serves()) {
            true => Work::Ready,
            false if self.setup().pods_serve => Work::NoneReady,
            false => Work::NoPods,
        }
    }

    /// The pod gets as far as the image lets it.
    pub fn start_pod(&mut self, index: usize) {
        let (serve, host) = (self.setup().pods_serve, &self.machines[index].host);
        let (runs, crashes) =
            (host.is_up() && host.booted().image.runs_pods(), host.booted().image == Image::CrashesPods);
        if serve && let Some(pod) = &mut self.machine(index).pod {
            (pod.ready, pod.crashing) = (runs && !crashes, runs && crashes);
        }
    }
}
