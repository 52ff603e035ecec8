//! The first run: `init`, the generated files, the packages and the container image.

mod container;
mod init;
mod package;

use std::path::Path;
use std::process::Command;

use crate::support::manual::snippet;
use crate::support::{BLOOMGATE, Site, run};

#[test]
fn man_pages_and_completions_cover_the_commands() {
    let site = Site::new("", &[]);
    run(Command::new(BLOOMGATE).arg("generate").arg(site.path("")), "").ok();
    assert!(site.read("man/bloomgate.1").contains(r"bloomgate\-accept\-shrink(1)"));
    assert!(site.read("man/bloomgate-serve.1").contains(r"\-\-milter"));
    for file in ["bloomgate.bash", "_bloomgate", "bloomgate.fish"] {
        assert!(site.read(&format!("completions/{file}")).contains("mta-config"), "{file}");
    }
}

/// It installs the last commit. The dependencies that the tests were built with are used again.
#[test]
#[ignore = "needs a Git checkout, and compiles the crate once more"]
fn cargo_installs_it_from_a_repository() {
    let (site, lines) = (Site::new("", &[]), snippet("getting-started", "--git URL"));
    let line = lines.lines().find(|line| line.contains("--git")).unwrap();
    let line = line.split(" #").next().unwrap().replace("URL", "file://$PWD");
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{line} --debug")]).current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts watch some of the variables that Cargo gives to tests, and would run again.
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        shell.env_remove(name);
    }
    shell.env_remove("CARGO_MANIFEST_DIR").env("CARGO_INSTALL_ROOT", site.path(""));
    shell.env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    run(shell.env("CARGO_TARGET_DIR", site.path("target")), "").ok();
    let version = run(Command::new(site.path("bin/bloomgate")).arg("--version"), "").ok();
    assert!(version.starts_with("bloomgate "), "{version}");
}
