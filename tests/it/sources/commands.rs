//! Lists and aliases that a script prints.

use std::path::Path;

use super::*;
use crate::support::{assert_says, wait_until};

const LISTED: &str = "a0@spam.test";

/// The list `db`, printed by `script.sh`.
fn scripted(script: &str, keys: &str) -> Site {
    let list = "[[list]]\nname = 'db'\ncommand = ['sh', 'script.sh', '--password=in-argument']";
    let refresh = if keys.contains("refresh") { "" } else { "refresh = '1s'" };
    let files = [("script.sh", script), ("rows", LISTED)];
    Site::new(&format!("{list}\n{refresh}\n{keys}"), &files)
}

fn failure(site: &Site, text: &str) {
    wait_until(text, || status(site, "db").error.is_some_and(|error| error.contains(text)));
}

fn stored_bytes(site: &Site, extension: &str) -> Vec<u8> {
    let mut all = fs::read_dir(site.path("state/commands")).unwrap().map(|it| it.unwrap().path());
    let file = all.find(|path| path.extension().is_some_and(|own| own == extension));
    file.map(|file| fs::read(file).unwrap()).unwrap_or_default()
}

#[test]
fn only_the_difference_is_written_and_it_serves_after_a_restart_while_the_command_fails() {
    let site = scripted("cat rows", "");
    site.write("rows", senders(0..30_000));
    let mut daemon = site.serve(&["policy"]);
    assert!(daemon.policy().blocks(LISTED));
    let index = stored_bytes(&site, "index");
    replace(&site, "rows", senders(1..30_001));
    wait_until("the new row", || daemon.policy().blocks("a30000@spam.test"));
    assert!(!daemon.policy().blocks(LISTED));
    assert!(stored_bytes(&site, "index") == index);
    assert!((1..10_000).contains(&stored_bytes(&site, "layer").len()));
    daemon.stop();

    site.write("script.sh", "echo 'the database is down' >&2; exit 1");
    let daemon = site.serve(&["policy"]);
    assert!(daemon.policy().blocks("a30000@spam.test") && !daemon.policy().blocks(LISTED));
    wait_for_state(&site, "db", ListState::LastGood);
    for command in ["status", "doctor"] {
        assert_says(&site.run(&[command]).stdout, &["status 1", "said: the database is down"]);
    }
}

#[test]
fn a_row_that_a_diff_may_have_moved_is_cited_without_a_number() {
    let site = scripted("cat rows", "");
    site.write("rows", senders(0..30_000));
    let daemon = site.serve(&["policy"]);
    let cited = || site.run(&["explain", "a500@spam.test"]).stdout;
    assert_says(&cited(), &["command:sh:501"]);
    replace(&site, "rows", senders(100..30_001));
    wait_until("the new row", || daemon.policy().blocks("a30000@spam.test"));
    assert!(cited().contains("command:sh") && !cited().contains("command:sh:"), "{}", cited());
}

#[test]
fn a_large_layer_is_folded_in_the_background() {
    let site = scripted("cat rows", "");
    site.write("rows", senders(0..30_000));
    let daemon = site.serve(&["policy"]);
    let mut first = 0;
    while !daemon.log().contains("folded") {
        first += 3000;
        assert!(first < 60_000, "no fold has happened");
        replace(&site, "rows", senders(first..first + 30_000));
        let last = format!("a{}@spam.test", first + 29_999);
        wait_until("the new rows", || daemon.policy().blocks(&last));
    }
    assert!(!daemon.policy().blocks(&format!("a{}@spam.test", first - 1)));
    assert_eq!(status(&site, "db").entries, 30_000);
}

#[test]
fn no_bad_run_replaces_the_list_or_leaves_a_process_behind() {
    let site = scripted("cat rows", "timeout = '2s'\nmax_size = '1 MB'");
    let mut daemon = site.serve(&["policy"]);
    let hang = "echo b@spam.test; sleep 600 & echo $! >pid.new; mv pid.new pid; wait";
    let is_gone = || {
        let stat =
            fs::read_to_string(Path::new("/proc").join(site.read("pid").trim()).join("stat"));
        stat.map_or(true, |stat| stat.contains(") Z "))
    };
    for (script, error) in [
        ("echo b@spam.test; exit 3", "status 3"),
        ("echo b@spam.test; kill -9 $$", "signal 9"),
        ("yes b@spam.test", "max_size"),
        ("echo '<html><body>Error'", "HTML"),
        (hang, "timeout"),
    ] {
        replace(&site, "script.sh", script);
        failure(&site, error);
        assert!(daemon.policy().blocks(LISTED) && !daemon.policy().blocks("b@spam.test"));
    }
    fs::remove_file(site.path("pid")).unwrap();
    wait_until("the next run", || site.path("pid").exists());
    daemon.stop();
    wait_until("the run to end with the daemon", is_gone);
}

#[test]
fn a_command_that_talks_without_end_on_standard_error_still_succeeds() {
    let daemon = scripted("yes warning | head -c 3000000 >&2; cat rows", "").serve(&["policy"]);
    assert!(daemon.policy().blocks(LISTED));
    assert!((10..5000).contains(&status(&daemon, "db").command_message().unwrap().len()));
}

#[test]
fn secrets_are_shown_nowhere() {
    let script = "echo \"denied: $1 $DB_PASSWORD $BLOOMGATE_WATCH, $(cat rows)\" >&2; exit 1";
    let site = scripted(script, "");
    let mut serve = site.command(&["serve", "--http=inet:127.0.0.1:0"]);
    serve.env("DB_PASSWORD", "in-environment").env("BLOOMGATE_WATCH", "true");
    let daemon = site.spawn(serve).ready();
    daemon.log_line("list db: sh ended with status 1");
    assert_says(&site.run(&["status"]).ok(), &["denied: --password=*** *** ,"]);
    assert!(!daemon.log().contains("denied"));

    let mut shown = metrics(&daemon);
    let commands: [&[&str]; 6] = [
        &["status", "--json"],
        &["doctor"],
        &["lint"],
        &["reload"],
        &["check", "a@b.test"],
        &["explain", "a@b.test"],
    ];
    let mut run_all = || {
        for ran in commands.map(|command| site.run(command)) {
            shown += &(ran.stdout + &ran.stderr);
        }
    };
    run_all();
    for broken in ["'sh -pin-argument'", "['sh -pin-argument']", "['sh',\n'-pin-argument' 'x']"] {
        site.configure(&format!("[[list]]\nname = 'db'\ncommand = {broken}"));
        site.run(&["lint"]).fails(&["bloomgate.toml"]);
        run_all();
    }
    shown += &daemon.log();
    assert!(!shown.contains("in-argument") && !shown.contains("in-environment"), "{shown}");
}

#[test]
fn lint_hides_a_secret_in_a_line_of_the_output() {
    let site = scripted("cat rows; echo; echo \"warning: using $1\"", "");
    for command in [&["lint"][..], &["lint", "--json"]] {
        let shown = site.run(command).stdout;
        assert!(
            shown.contains("using --password=***") && !shown.contains("in-argument"),
            "{shown}"
        );
    }
}

#[test]
fn a_reload_runs_commands_and_fails_only_for_one_that_is_new() {
    let site = scripted("cat rows", "refresh = '1h'");
    let daemon = site.serve(&["policy"]);
    site.write("rows", "b@spam.test");
    site.run(&["reload"]).ok();
    assert!(daemon.policy().blocks("b@spam.test"));

    let settings = site.read("bloomgate.toml");
    site.write("bloomgate.toml", settings.replace("'sh'", "'no-such-program'"));
    site.run(&["reload"]).fails(&["reload failed", "cannot run no-such-program"]);
    site.write("bloomgate.toml", settings + "\nreply = 'Go away'");
    site.write("script.sh", "exit 1");
    site.run(&["reload"]).fails(&["serves as it last was"]);
    assert_says(&daemon.policy().sender("b@spam.test"), &["Go away"]);

    site.write("script.sh", "while [ ! -e go ]; do sleep 0.1; done; echo slow@spam.test");
    site.run(&["reload"]);
    site.write("go", "");
    wait_until("the slow run", || daemon.policy().blocks("slow@spam.test"));
}

#[test]
fn other_commands_use_a_fresh_copy_and_fall_back_on_an_old_one() {
    let site = scripted("echo >>runs; cat rows", "refresh = '1h'");
    let verdict = |sender| site.run(&["check", sender]).status;
    assert_eq!(verdict(LISTED), 1);
    assert!(!site.path("state/commands").exists());
    site.serve(&["policy"]).stop();
    site.run(&["compile"]).ok();
    assert_eq!((verdict(LISTED), site.read("runs").len()), (1, 2));

    site.write("rows", "b@spam.test\nnot@@one");
    assert_says(&site.run(&["lint"]).stdout, &["command:sh:2", "not@@one"]);
    for file in fs::read_dir(site.path("state/commands")).unwrap() {
        fs::File::open(file.unwrap().path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    assert_eq!((verdict(LISTED), verdict("b@spam.test")), (0, 1));
    site.write("script.sh", "echo down >&2; exit 1");
    let checked = site.run(&["check", LISTED]);
    assert_eq!(checked.status, 1);
    assert_says(&checked.stderr, &["serves as it last was", "down"]);
    site.run(&["lint"]).fails(&["list db", "down"]);
}

#[test]
fn aliases_follow_a_command() {
    let settings =
        "[recipients]\naliases = ['virtual', { command = ['cat', 'rows'], refresh = '1s' }]";
    let site = Site::blocking("spam.test recipient=ann@own.test", settings);
    site.write("virtual", "a@own.test shop@own.test");
    site.write("rows", "shop@own.test\tann@own.test\n");
    let _daemon = site.serve(&["policy"]);
    let is_blocked = || site.run(&["explain", LISTED, "--recipient=a@own.test"]).status == 1;
    assert!(is_blocked());
    replace(&site, "rows", "shop@own.test\tbob@own.test\n");
    wait_until("the new alias", || !is_blocked());
}
