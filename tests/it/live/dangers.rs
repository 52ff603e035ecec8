//! No single command blocks everybody by accident.

use super::entries;
use crate::support::{Site, assert_says, run};

#[test]
fn a_dangerous_entry_is_refused_with_its_victims_and_nothing_else_is_added() {
    let site = Site::blocking("", "protect = ['own.test']");
    site.run(&["add", "first.test"]).ok();
    let refuses = |args: &[&str], victim| {
        site.run(&[&["add", "harmless.test"], args].concat()).fails(&[victim, "--force"]);
        assert_eq!(entries(&site), ["first.test"], "{args:?}");
    };
    refuses(&["gmail.com"], "`gmail.com` would block a major mailbox provider");
    let _daemon = site.serve(&["policy"]);
    for (entry, victim) in [
        ("gmail.com", "provider"),
        ("gmail.com client=0.0.0.0/0", "provider"),
        ("*@*", "ordinary senders"),
        ("co.uk REJECT", "public suffix"),
        ("own.test", "`protect`"),
        ("0.0.0.0/0", "wider than /8"),
        ("* client=::/0", "wider than /8"),
        ("client:/./", "ordinary mail servers"),
        ("helo:*.com", "public suffix"),
        ("name:/a/", "ordinary display names"),
        ("subject:/e/", "ordinary subjects"),
        ("header:/^Date:/", "ordinary headers"),
        ("link:google.com", "a major"),
        ("*@* OK", "cancel sender blocks"),
    ] {
        refuses(&[entry], victim);
    }
    refuses(&["--as=allow", "0.0.0.0/0"], "cancel client blocks");
    run(&mut site.command(&["add"]), "a.test\nyahoo.com\n").fails(&["`yahoo.com`"]);
    site.run(&["add", "a.test recipient=ann"]).fails(&["takes a mailbox or a domain"]);

    let meant = ["a@gmail.com", "gmail.com recipient=ann@own.test", "yahoo.com TAG", "gmx.de OK"];
    assert_eq!(site.run(&[&["add"], &meant[..]].concat()).ok(), "4 added\n");
}

#[test]
fn a_forced_entry_blocks_and_is_shown_but_fails_neither_lint_nor_a_restore() {
    let daemon = Site::blocking("", "").serve(&["policy"]);
    daemon.run(&["add", "--force", "--note", "ticket 7", "gmail.com", "a.test"]).ok();
    assert!(daemon.policy().blocks("a@gmail.com"));
    assert!(daemon.run(&["entries", "a.test"]).ok().ends_with(": ticket 7\n"));

    let fresh = Site::new("", &[("backup.json", &daemon.run(&["entries", "--json"]).ok())]);
    assert_eq!(fresh.run(&["add", "--restore", "backup.json"]).ok(), "2 added\n");
    for site in [&*daemon, &fresh] {
        assert_says(&site.run(&["lint"]).ok(), &["live: `gmail.com`: dangerous, but acknowledged"]);
    }
}

#[test]
fn lint_and_doctor_find_what_an_old_backup_brought() {
    let backup = r#"{"format":1,"entries":[{"entry":"gmail.com"},{"entry":"a.test recipient=ann"},
        {"entry":"x.test"},{"entry":"a@x.test"},{"entry":"pest.test OK"}]}"#;
    let daemon = Site::blocking("pest.test\nbrief.test\n", "").serve(&["policy"]);
    daemon.write("backup.json", backup);
    daemon.run(&["add", "--restore", "backup.json"]).ok();
    daemon.run(&["add", "--for=1h", "brief.test OK"]).ok();
    let lint = daemon.run(&["lint"]);
    assert_eq!(lint.status, 1);
    assert_says(
        &lint.stdout,
        &[
            "live: `gmail.com`: dangerous: it would block a major",
            "live: `a.test recipient=ann`: doubtful",
            "live: `a@x.test`: covered",
            "block.txt:1: `pest.test`: overridden",
            "see live: `pest.test OK`",
            "found: 1 dangerous, 1 doubtful, 1 overridden, 1 covered",
        ],
    );
    let doctor = || daemon.run(&["doctor", "--mta=exim", "--mta-config=block.txt"]).stdout;
    assert_says(&doctor(), &["PROBLEM  the live entry `gmail.com`", "remove 'gmail.com'"]);
    daemon.run(&["add", "--force", "gmail.com"]).ok();
    assert_says(&doctor(), &["note     the live entry `gmail.com`"]);
    assert_eq!(daemon.run(&["remove", "a.test recipient=ann"]).ok(), "1 removed\n");
}
