//! The OS images that the guest updates to. For a real bootc, each is the installed image and one tiny layer.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use testbed::{FIRST_IMAGE, ImageFault, ImageSpec, Testbed};
use tokio::process::Command;

use crate::prepare::{REGISTRY, crane, run};

/// The unit that [`Fault::NoDriver`] breaks.
pub const DRIVER: &str = "test-node-driver.service";
/// Every image after the first boots with other kernel arguments than that one, which rules out a soft reboot from it.
const KERNEL: &str = "next";

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    BoundImageFails,
    NoKubelet,
    NoDriver,
}

#[derive(Clone, Copy, Serialize)]
pub struct Os {
    /// Its tag, and its version label.
    pub name: &'static str,
    /// Whether a real bootc gets it by the digest of an index.
    pub index: bool,
    pub fault: Option<Fault>,
}

impl Os {
    pub const fn new(name: &'static str) -> Self {
        Self { name, index: false, fault: None }
    }

    pub const fn in_index(self) -> Self {
        Self { index: true, ..self }
    }

    pub const fn with(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }
}

pub struct Images<'a> {
    testbed: &'a Testbed,
    /// Where layers are made, if the guest's bootc is real.
    layers: Option<&'a Path>,
}

impl<'a> Images<'a> {
    pub fn new(testbed: &'a Testbed, layers: Option<&'a Path>) -> Self {
        Self { testbed, layers }
    }

    pub fn are_real(&self) -> bool {
        self.layers.is_some()
    }

    /// Pushes `os.tar.gz` in `dir` as the first image.
    pub async fn push_first(testbed: &Testbed, dir: &Path) -> Result<()> {
        let tag = direct_tag(testbed, FIRST_IMAGE);
        run(crane(testbed, dir).args(["append", "--oci-empty-base", "--new_layer=os.tar.gz", "--new_tag", &tag]))
            .await?;
        let settings = ["--set-platform=linux/amd64", "--label=containers.bootc=1", &version_label(FIRST_IMAGE)];
        run(crane(testbed, dir).args(["mutate", &tag]).args(settings)).await.map(drop)
    }

    /// Gives `repository@digest`.
    pub async fn push(&self, os: Os) -> Result<String> {
        let registry = self.testbed.registry();
        let Some(dir) = self.layers else {
            let spec = ImageSpec::new(os.name).kernel(KERNEL);
            let spec = match os.fault {
                Some(Fault::BoundImageFails) => spec.fault(ImageFault::BoundImageFails),
                Some(Fault::NoKubelet) => spec.fault(ImageFault::NotReady),
                Some(Fault::NoDriver) | None => spec,
            };
            return Ok(registry.push(&spec).await?.reference());
        };
        let (tag, layer) = (direct_tag(self.testbed, os.name), format!("{}.tar", os.name));
        lay_out(os, &dir.join(os.name))?;
        let pack = ["--owner=0", "--group=0", "--mode=go=rX", "-cf", &layer, "-C", os.name, "usr"];
        run(Command::new("tar").args(pack).current_dir(dir)).await?;
        let derive = ["mutate", &direct_tag(self.testbed, FIRST_IMAGE), "--append", &layer, "--tag", &tag];
        let mut reference = run(crane(self.testbed, dir).args(derive).arg(version_label(os.name))).await?;
        if os.index {
            let wrap = ["index", "append", "--manifest", &reference, "--tag", &tag];
            reference = run(crane(self.testbed, dir).args(wrap)).await?;
        }
        Ok(format!("{}@{}", registry.repository(), digest(&reference)?))
    }
}

pub fn digest(reference: &str) -> Result<&str> {
    Ok(reference.split_once('@').with_context(|| format!("{reference} has no digest"))?.1)
}

fn direct_tag(testbed: &Testbed, tag: &str) -> String {
    format!("{}/os:{tag}", testbed.registry().direct_address())
}

fn version_label(version: &str) -> String {
    format!("--label=org.opencontainers.image.version={version}")
}

/// Writes the files by which `os` differs from the first image.
fn lay_out(os: Os, root: &Path) -> Result<()> {
    let write = |directory: &str, name: &str, content: &str| {
        fs::create_dir_all(root.join(directory))?;
        fs::write(root.join(directory).join(name), content)
    };
    let disable =
        |unit| write(&format!("usr/lib/systemd/system/{unit}.d"), "off.conf", "[Service]\nExecCondition=false\n");
    write("usr/lib", "test-node-version", os.name)?;
    write("usr/lib/bootc/kargs.d", "kernel.toml", &format!("kargs = [\"test-node.kernel={KERNEL}\"]\n"))?;
    match os.fault {
        Some(Fault::BoundImageFails) => {
            write("usr/share", "missing.image", &format!("[Image]\nImage={REGISTRY}/missing:1\n"))?;
            let bound = root.join("usr/lib/bootc/bound-images.d");
            fs::create_dir(&bound)?;
            symlink("/usr/share/missing.image", bound.join("missing.image"))?;
        }
        Some(Fault::NoKubelet) => disable("kubelet.service")?,
        Some(Fault::NoDriver) => disable(DRIVER)?,
        None => {}
    }
    Ok(())
}
