//! The shape of the product's code: what its crates may depend on, and that imports run one way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

const PURE: [&str; 3] = ["shared/model", "agent/rules", "coordinator/rules"];
const OTHERS: [&str; 6] = ["shared/k8s", "shared/daemon", "shared/registry", "agent", "coordinator", "cli"];

type Names = Vec<String>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn dependencies(package: &str) -> BTreeSet<String> {
    let arguments = ["tree", "--locked", "--offline", "--edges=normal", "--prefix=none", "--package", package];
    let tree = Command::new(env!("CARGO")).args(arguments).current_dir(root()).output().unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    String::from_utf8(tree.stdout)
        .unwrap()
        .lines()
        .filter_map(|line| Some(line.split(' ').next()?.to_owned()))
        .collect()
}

#[test]
fn the_rules_and_the_model_have_no_client_runtime_or_clock() {
    for package in ["bootc-model", "bootc-agent-rules", "bootc-coordinator-rules"] {
        let impure = ["tokio", "hyper", "kube-client", "reqwest", "rand"].map(String::from).into();
        assert_eq!(dependencies(package).intersection(&impure).next(), None, "{package}");
    }
    for (module, text) in PURE.into_iter().flat_map(modules) {
        for forbidden in ["::now(", "Instant", "std::fs", "std::env", "std::net::Tcp", "std::process", "std::thread"] {
            assert!(!text.contains(forbidden), "{module:?} has {forbidden}");
        }
    }
}

#[test]
fn the_plugin_does_not_link_the_coordinator() {
    let linked = dependencies("kubectl-bootc");
    assert!(linked.contains("bootc-coordinator-rules") && !linked.contains("bootc-coordinator"));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for directory in PURE.into_iter().chain(OTHERS) {
        let mut edges = imports(&modules(directory));
        assert!(edges.values().any(|to| !to.is_empty()), "found no import in {directory}");
        // What is left when nothing can be taken from either end is a circle.
        while let Some(end) =
            edges.keys().find(|it| edges[*it].is_empty() || edges.values().all(|to| !to.contains(*it))).cloned()
        {
            edges.remove(&end);
            edges.values_mut().for_each(|to| _ = to.remove(&end));
        }
        assert!(edges.is_empty(), "in {directory}: {edges:?}");
    }
}

/// Each file's text without its tests, by its module's path.
fn modules(directory: &str) -> BTreeMap<Names, String> {
    let (mut found, mut open) = (BTreeMap::new(), vec![(Names::new(), root().join(directory).join("src"))]);
    while let Some((module, directory)) = open.pop() {
        for path in fs::read_dir(directory).unwrap().map(|entry| -> PathBuf { entry.unwrap().path() }) {
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let own = if ["mod", "lib", "main"].contains(&&*name) {
                module.clone()
            } else {
                [module.clone(), vec![name]].concat()
            };
            if own.contains(&"tests".to_owned()) {
            } else if path.is_dir() {
                open.push((own, path));
            } else {
                let text = fs::read_to_string(path).unwrap();
                let text = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                found.entry(own).or_insert_with(String::new).push_str(text);
            }
        }
    }
    found
}

/// For each module, those in which the items that it imports are defined.
fn imports(modules: &BTreeMap<Names, String>) -> BTreeMap<Names, BTreeSet<Names>> {
    let used = |module: &Names| {
        let statements = modules[module]
            .split(';')
            .filter_map(|it| Some(it.rsplit_once("\nuse ").or(it.rsplit_once("\npub use "))?.1));
        Vec::from_iter(statements.flat_map(paths).filter_map(|path| {
            let parent = &module[..module.len().saturating_sub(1)];
            match &*path[0] {
                "crate" => Some(path[1..].to_vec()),
                "super" => Some([parent, &path[1..]].concat()),
                "self" => Some([module, &path[1..]].concat()),
                _ => modules.contains_key(&[module, &path[..1]].concat()).then(|| [&module[..], &path].concat()),
            }
        }))
    };
    let file_of = |path: &Names| {
        (0..=path.len()).rev().map(|end| path[..end].to_vec()).find(|it| modules.contains_key(it)).unwrap()
    };
    let home = |path: Names| {
        let file = file_of(&path);
        let again = used(&file).into_iter().find(|it| file.len() < path.len() && it.last() == path.get(file.len()));
        again.map_or(file, |it| file_of(&it))
    };
    let edges = |module: &Names| used(module).into_iter().map(home).filter(|to| to != module).collect();
    modules.keys().map(|module| (module.clone(), edges(module))).collect()
}

/// `a::{b, c::d}` as `a::b` and `a::c::d`.
fn paths(tree: &str) -> Vec<Names> {
    let spaced = tree.replace("::", " ").replace('{', " { ").replace('}', " , } ").replace(',', " , ");
    let (mut all, mut path, mut groups) = (Vec::new(), Names::new(), vec![0]);
    for word in spaced.split_whitespace().chain([","]) {
        match word {
            "{" => groups.push(path.len()),
            "}" => {
                groups.pop();
                path.truncate(groups[groups.len() - 1]);
            }
            "," if path.len() > groups[groups.len() - 1] => {
                all.push(path.clone());
                path.truncate(groups[groups.len() - 1]);
            }
            "," => {}
            name => path.push(name.to_owned()),
        }
    }
    all
}
