//! What changes from one image to another.

use std::collections::{BTreeMap, BTreeSet};

use bootc_model::image::{Change, Config, Digest, PackageChanges, Packages};

use crate::{
    answer::{LookupError, optional, within},
    documents::{Manifest, short},
    repository::{LOOKUPS_PER_COMPARISON, Repository},
    resolve::{config, top},
    sbom,
};

/// One platform of an image.
struct Side {
    /// What the reference points at.
    digest: Digest,
    /// What an SBOM may be attached to, the most exact first.
    subjects: Vec<Digest>,
    config: Config,
    kernel: Option<String>,
    rechunk: Option<Packages>,
    layers: BTreeMap<Digest, u64>,
}

/// Nodes have the layers of `from` and of `kept`. Either may have left its registry, if a digest names it.
/// Unless `last_try`, an SBOM that may be readable later is an error.
pub async fn compare(
    mut from: Option<Repository>,
    mut to: Repository,
    kept: Option<Repository>,
    architecture: Option<&str>,
    last_try: bool,
) -> Result<Change, LookupError> {
    within(to.timeout() * LOOKUPS_PER_COMPARISON, async {
        let new = side(&mut to, architecture).await?;
        let architecture = new.config.architecture.as_deref();
        let old = match &mut from {
            Some(from) if from.image.digest.is_some() => optional(side(from, architecture).await)?,
            Some(from) => Some(side(from, architecture).await?),
            None => None,
        };
        let kept = match kept {
            Some(mut kept) => side(&mut kept, architecture).await.ok(),
            None => None,
        };
        let have = BTreeSet::from_iter(old.iter().chain(&kept).flat_map(|side| side.layers.keys()));
        let bytes = |counts: &dyn Fn(&Digest) -> bool| {
            let sizes = new.layers.iter().filter(|(digest, _)| counts(digest)).map(|(_, size)| *size);
            // Beyond this, JSON's readers lose digits.
            sizes.fold(0, u64::saturating_add).min(1 << 53) as i64
        };
        // Both lists come from the same kind of source, since each writes versions in its own way.
        let lists = match (&mut from, &old) {
            (Some(from), Some(old)) => match sboms(from, old, &mut to, &new).await {
                Ok((before, after)) => Ok(("SBOM", before, after)),
                Err(error) if error.transient && !last_try => return Err(error),
                Err(error) => {
                    (old.rechunk.clone().zip(new.rechunk.clone()).map(|(before, after)| ("rechunk", before, after)))
                        .ok_or(format!("{}, and not both have rechunk's label", error.message))
                }
            },
            (Some(_), None) => Err("the registry no longer has the old image".to_owned()),
            (None, _) => Err("there is no earlier image to compare with".to_owned()),
        };
        let kernel = |list: &Packages| ["kernel-core", "kernel"].into_iter().find_map(|name| list.get(name).cloned());
        let listed = lists.as_ref().ok();
        let from_digest = old.as_ref().map(|old| old.digest.clone()).or(from.and_then(|from| from.image.digest));
        Ok(Change {
            from_digest: from_digest.map(|digest| digest.to_string()),
            to_digest: new.digest.to_string(),
            architecture: new.config.architecture.clone(),
            from_version: old.as_ref().and_then(|old| old.config.release.version.clone()),
            to_version: new.config.release.version.clone(),
            from_created: old.as_ref().and_then(|old| old.config.release.created),
            to_created: new.config.release.created,
            from_kernel: old.as_ref().and_then(|old| old.kernel.clone()).or_else(|| kernel(&listed?.1)),
            to_kernel: new.kernel.clone().or_else(|| kernel(&listed?.2)),
            pull_bytes: bytes(&|layer| !have.contains(layer)),
            total_bytes: bytes(&|_| true),
            packages: listed.map(|(source, old, new)| PackageChanges::between(source, old, new)),
            packages_unknown: lists.err(),
        })
    })
    .await
}

async fn sboms(
    from: &mut Repository,
    old: &Side,
    to: &mut Repository,
    new: &Side,
) -> Result<(Packages, Packages), LookupError> {
    let read =
        async |repository: &mut Repository, side: &Side, which: &str| match sbom::attached(repository, &side.subjects)
            .await
        {
            Ok(packages) => packages.ok_or(format!("the {which} image has no SBOM").into()),
            Err(error) => Err(LookupError {
                message: format!("the {which} image's SBOM cannot be read: {}", error.message),
                ..error
            }),
        };
    let after = read(to, new, "new").await?;
    Ok((read(from, old, "old").await?, after))
}

async fn side(repository: &mut Repository, architecture: Option<&str>) -> Result<Side, LookupError> {
    let (digest, mut manifest) = top(repository).await?;
    let (platforms, mut subjects) = (manifest.platforms(), vec![digest.clone()]);
    let wanted = platforms.iter().find(|platform| platform.architecture == architecture.unwrap_or("amd64"));
    if let Some(platform) = wanted.or(platforms.first()) {
        manifest = Manifest::parse(&repository.fetch("manifests", &platform.digest).await?)?;
        subjects.insert(0, platform.digest.clone());
    }
    let (config, labels) = config(repository, &manifest).await?;
    let rechunk = labels.rechunk.or(manifest.annotations.and_then(|annotations| annotations.rechunk));
    Ok(Side {
        digest,
        subjects,
        config,
        kernel: short(&labels.kernel, 64),
        rechunk: rechunk.and_then(|info| sbom::in_label(&info)),
        layers: manifest.layers.into_iter().flatten().map(|layer| (layer.digest, layer.size)).collect(),
    })
}
