//! `check`, `explain`, `compile`, `status` and the settings, as a user runs them.

mod check;
mod explain;
mod saved;
mod settings;

use std::process::Command;

use crate::support::milter::Mail;
use crate::support::{BLOOMGATE, Site, assert_says, run};

const LIST: &str =
    "spammer@example.com\nspam.example\n@alone.example\nold@example.com REJECT gone\n";

#[test]
fn a_compiled_index_stands_wherever_a_list_does_and_replaces_no_other_file() {
    let site = Site::new("", &[("one.txt", LIST), ("two.txt", "other.example\nspam.example\n")]);
    for filter in ["bloom", "compact"] {
        let report = site
            .run(&["compile", "one.txt", "two.txt", "-o", "all.index", "--filter", filter])
            .ok();
        assert_says(&report, &["5 entries (1 duplicates"]);
        assert_says(
            &site.run(&["explain", "--list", "all.index", "a@other.example"]).stdout,
            &["block (", "two.txt:1"],
        );
    }
    site.run(&["compile", "one.txt", "-o", "two.txt"]).fails(&["not an index"]);
    let without_settings = run(Command::new(BLOOMGATE).args(["compile", "--state", "unused"]), "");
    without_settings.fails(&["nothing to compile"]);
    site.run(&["compile", "bloomgate.toml", "-o", "all.index"]).fails(&["no readable entry"]);
    assert_eq!(site.run(&["check", "--list", "all.index", "a@other.example"]).status, 1);
}

#[test]
fn the_readme_command_serves_the_starter_lists() {
    let readme = include_str!("../../../README.md");
    let args_after = |start: &str| {
        let line = readme.lines().find_map(|line| {
            line.strip_prefix("cargo run --release -- ").filter(|args| args.starts_with(start))
        });
        line.unwrap().replace(":8891", ":0")
    };
    let site = Site::new("", &[]);
    let command = |start| {
        let mut command = Command::new(BLOOMGATE);
        command.args(args_after(start).split(' ')).current_dir(env!("CARGO_MANIFEST_DIR"));
        command.env("XDG_STATE_HOME", site.path("home"));
        command
    };
    let daemon = site.spawn(command("serve")).ready();
    assert!(daemon.milter().send(Mail::from("<spammer@example.com>")).is_rejected());
    // An installed set-up on this machine would be asked instead.
    let mut explain = command("explain");
    explain.arg("--state").arg(site.path("home/bloomgate"));
    assert_says(&run(&mut explain, "").stdout, &["block (reject)", "lists/block.txt"]);
}
