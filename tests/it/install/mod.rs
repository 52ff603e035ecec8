//! The first run: `init`, the generated files, and the Debian package.

mod init;
mod package;

use std::process::Command;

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
