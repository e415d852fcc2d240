//! Checks that the imports between the folders of `src/` respect their order as layers.
//! `docs/architecture.md` explains that order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::project::files_under;

/// Lists each crate's root folder, and its modules from the lowest layer up. Modules of one layer
/// do not use each other.
const CRATES: [(&str, &str); 3] = [
    ("src", "util < io < params < protocol < metrics < model < data < rewards < plan"),
    (
        "src/trainer",
        "ffi < kernels < runtime < quant < parity layers < models < artifact < compress < tasks < inference < train export < commands",
    ),
    (
        "src/server",
        "error gauges wording trainer job_file < store checker < download_names rented uploads < accounts allowances backends backup curves relocation tradeoff < queue < web < serve < cli",
    ),
];

/// Expands a use tree such as `a::{b, c::d}` into its paths. It stops at whatever ends the tree.
fn expand(tree: &mut &str) -> Vec<Vec<String>> {
    *tree = tree.trim_start();
    if let Some(rest) = tree.strip_prefix('{') {
        *tree = rest;
        let mut paths = expand(tree);
        while let Some(rest) = tree.trim_start().strip_prefix(',') {
            *tree = rest;
            paths.extend(expand(tree));
        }
        *tree = tree.trim_start().trim_start_matches('}');
        return paths;
    }
    let (name, rest) =
        tree.split_at(tree.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(tree.len()));
    *tree = rest.strip_prefix("::").unwrap_or(rest);
    let tails = if rest.starts_with("::") { expand(tree) } else { vec![Vec::new()] };
    tails.into_iter().map(|tail| [vec![name.to_owned()], tail].concat()).collect()
}

/// Returns each `crate::` path outside the unit tests, with the module that uses it.
fn imports(root: &str) -> Vec<(Vec<String>, Vec<String>)> {
    let mut imports = Vec::new();
    for (file, source) in files_under(Path::new(root)) {
        let is_in_other_crate =
            CRATES.iter().any(|(other, _)| other.len() > root.len() && file.starts_with(other));
        let module = file.strip_prefix(root).unwrap().with_extension("");
        let is_crate_root = ["lib", "main", "testing"].iter().any(|name| module == Path::new(name));
        if is_in_other_crate || is_crate_root || file.extension() != Some("rs".as_ref()) {
            continue;
        }
        let module = Vec::from_iter(module.iter().map(|part| part.display().to_string()));
        let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
        for mut tree in code.split("crate::").skip(1) {
            // A macro is exported at the crate's root, and `testing` serves unit tests only.
            let paths = expand(&mut tree)
                .into_iter()
                .filter(|path| !["", "msg", "testing"].contains(&&*path[0]));
            imports.extend(paths.map(|path| (module.clone(), path)));
        }
    }
    imports
}

/// Returns the module of a layer that a path leads to, also where the layer only re-exports the name.
fn defining_module(root: &str, path: &[String]) -> String {
    let layer = crate::support::root().join(root).join(&path[0]).join("mod.rs");
    let source = std::fs::read_to_string(layer).unwrap_or_default();
    let re_export = source
        .split("\npub use ")
        .skip(1)
        .flat_map(|mut tree| expand(&mut tree))
        .find(|exported| exported.last() == Some(&path[1]));
    format!("{}::{}", path[0], re_export.as_ref().map_or(&path[1], |exported| &exported[0]))
}

#[test]
fn a_module_uses_only_lower_layers() {
    for (root, order) in CRATES {
        let layer = |module: &str| {
            let found =
                order.split(" < ").position(|layer| layer.split(' ').any(|name| name == module));
            found.unwrap_or_else(|| panic!("{root}/{module} has no place in the order of layers"))
        };
        let imports = imports(root);
        assert!(imports.len() > 100, "{root}: the imports were not found");
        for (user, used) in imports.iter().filter(|(user, used)| user[0] != used[0]) {
            assert!(
                layer(&used[0]) < layer(&user[0]),
                "{root}/{} uses {}",
                user.join("/"),
                used.join("::")
            );
        }
    }
}

#[test]
fn the_modules_within_a_layer_form_no_cycle() {
    for (root, _) in CRATES {
        let mut uses: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for (user, used) in
            imports(root).iter().filter(|(user, used)| user.len() > 1 && used.len() > 1)
        {
            let (user, used) = (user[..2].join("::"), defining_module(root, used));
            if user != used {
                uses.entry(user).or_default().insert(used);
            }
        }
        // Repeatedly removing the modules that import no remaining module leaves exactly the cycles
        // and the modules that depend on them.
        while let Some(leaf) =
            uses.keys().find(|module| uses[*module].iter().all(|used| !uses.contains_key(used)))
        {
            uses.remove(&leaf.clone());
        }
        assert!(uses.is_empty(), "{root} has an import cycle among {:?}", uses.keys());
    }
}
