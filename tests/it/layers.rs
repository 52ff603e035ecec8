//! A module imports only from the layers above its own, as `docs/architecture.md` lists them.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

#[test]
fn modules_import_only_from_the_layers_above() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| (\d+) \| `(\w+)` \|").unwrap();
    let layers: HashMap<_, _> = row
        .captures_iter(&page)
        .map(|found| found.extract().1)
        .map(|[layer, module]| (module, layer.parse::<u8>().unwrap()))
        .collect();

    let import = Regex::new(r"crate::(?:\{([^}]*)\}|(\w+))").unwrap();
    let mut faults = Vec::new();
    for file in WalkDir::new(root.join("src")).into_iter().map(|entry| entry.unwrap().into_path()) {
        let path = file.strip_prefix(root.join("src")).unwrap().to_str().unwrap();
        let module = path.split(['/', '.']).next().unwrap();
        if !path.ends_with(".rs") || path.contains("tests") || ["lib", "main"].contains(&module) {
            continue;
        }
        let own = layers
            .get(module)
            .unwrap_or_else(|| panic!("{module} is not in the architecture's table"));
        for found in import.captures_iter(&fs::read_to_string(&file).unwrap()) {
            let names = found.extract::<1>().1[0]
                .split(',')
                .filter_map(|name| name.trim().split("::").next());
            let is_misplaced =
                |name: &&str| *name != module && layers.get(name).is_some_and(|layer| layer >= own);
            faults.extend(names.filter(is_misplaced).map(|name| format!("{path} imports {name}")));
        }
    }
    assert_eq!(faults, [""; 0]);
}
