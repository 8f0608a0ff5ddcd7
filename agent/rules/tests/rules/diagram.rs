//! The state diagram in the docs is the one in `machine.rs`.

use std::collections::BTreeSet;

#[test]
fn the_diagram_has_every_exit_of_every_state_and_no_other() {
    let code = include_str!("../../src/machine.rs").split_once("fn step(").unwrap().1;
    let (mut state, mut exit, mut in_code) = ("", "", BTreeSet::new());
    for path in code.split(|c: char| !c.is_alphanumeric() && c != ':' && c != '_') {
        match Vec::from_iter(path.split("::"))[..] {
            ["State", name] => state = name,
            [_, "Exit", name] => exit = name,
            ["To", to] => _ = in_code.insert(format!("{state} --> {to}: {exit}")),
            _ => {}
        }
    }
    // `State::of` makes this one, with no write.
    in_code.insert("Rebooting --> Verifying: a new boot".to_owned());

    let diagram = include_str!("../../../../docs/architecture.md").split_once("stateDiagram-v2").unwrap().1;
    let edges = diagram.split_once("```").unwrap().0.lines().map(str::trim).filter(|line| line.contains(": "));
    assert_eq!(BTreeSet::from_iter(edges.map(str::to_owned)), in_code);
}
