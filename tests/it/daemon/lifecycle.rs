use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{CLEAN, LISTED, refusal, tcp};
use crate::support::milter::Mail;
use crate::support::policy::Policy;
use crate::support::{Signal, Site, wait_until};

#[test]
fn a_failed_reload_changes_nothing() {
    let site = Site::blocking(LISTED, "watch = false");
    let daemon = site.serve(&["policy"]);
    let mut policy = daemon.policy();
    site.write("block.txt", CLEAN);
    site.configure("[[list]]\nsource = 'block.txt'\n[[list]]\nsource = 'missing.txt'");
    site.run(&["reload"]).fails(&["missing.txt"]);
    site.configure("dry_rnu = true");
    daemon.signal(Signal::HUP);
    daemon.log_line("dry_rnu");
    assert!(policy.blocks(LISTED) && !policy.blocks(CLEAN));

    site.configure("listen.mode = '0600'\n[[list]]\nsource = 'block.txt'");
    let reloaded = site.run(&["reload"]);
    assert!(reloaded.stderr.contains("listen.mode needs a restart"), "{reloaded:?}");
    assert_eq!(reloaded.ok(), "reloaded: 1 list, 1 entry\n");
    assert!(!policy.blocks(LISTED) && policy.blocks(CLEAN));
}

#[test]
fn reloads_under_load_cause_no_wrong_answer() {
    let daemon = Site::blocking(LISTED, "watch = false").serve(&["policy"]);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut policy = daemon.policy();
            while !is_done.load(Relaxed) {
                assert!(policy.blocks(LISTED) && !policy.blocks(CLEAN));
            }
        });
        let reload = |round| {
            daemon.write("block.txt", format!("{LISTED}\nround{round}.test"));
            daemon.run(&["reload"]).status
        };
        let statuses: Vec<_> = (0..20).map(reload).collect();
        is_done.store(true, Relaxed);
        assert_eq!(statuses, [0; 20]);
    });
    assert!(daemon.policy().blocks("a@round19.test"));
}

#[test]
fn replaced_lists_are_kept_for_a_message_under_way_and_not_for_an_idle_milter() {
    let daemon = Site::blocking(LISTED, "watch = false").serve(&["milter"]);
    let holds_old_index = || {
        let open = fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().flatten();
        let mut paths = open.flat_map(|descriptor| fs::read_link(descriptor.path()));
        paths.any(|path| path.to_string_lossy().ends_with(".index (deleted)"))
    };
    let (mut idle, mut busy) = (daemon.milter(), daemon.milter());
    assert!(!idle.send(Mail::from(CLEAN)).is_rejected());
    let under_way = busy.send_envelope(Mail::from(CLEAN));
    daemon.write("block.txt", CLEAN);
    daemon.run(&["reload"]).ok();
    assert!(holds_old_index());
    assert!(!busy.send_content(Mail::from(CLEAN), under_way).is_rejected());
    wait_until("the old index to be closed", || !holds_old_index());
    assert!(idle.send(Mail::from(CLEAN)).is_rejected());
}

#[test]
fn a_signal_or_request_during_the_start_is_not_lost() {
    let lines: String = (0..50_000).map(|number| format!("u{number}@spam.test\n")).collect();
    let site = Site::blocking(&lines, "listen.policy = 'unix:p.sock'");
    let daemon = site.spawn(site.command(&["serve"]));
    wait_until("the socket", || site.path("state/control.sock").exists());
    daemon.signal(Signal::HUP);
    assert!(Policy::at(site.path("p.sock")).blocks("u49999@spam.test"));
    daemon.log_line("reloaded: ");
}

#[test]
#[ignore = "needs strace"]
fn sighup_before_the_runtime_is_up_does_not_end_the_process() {
    let site = Site::blocking(LISTED, "listen.policy = 'inet:127.0.0.1:0'");
    // With -D the daemon, and not strace, is the child that is killed in the end.
    let strace = ["-D", "--trace=epoll_create1", "--inject=epoll_create1:signal=HUP"];
    let daemon = site.spawn(site.command_under("strace", &strace, &["serve"])).ready();
    assert!(daemon.log().contains("SIGHUP") && daemon.policy().blocks(LISTED));
}

#[test]
fn sigterm_lets_a_message_finish() {
    let mut daemon = Site::blocking(LISTED, "").serve(&["milter", "policy"]);
    let (mut milter, _idle) = (daemon.milter(), tcp(&daemon, "policy"));
    let mail = Mail { headers: &[("From", LISTED)], ..Mail::from("<>") };
    let begun = milter.send_envelope(mail);
    let port = daemon.port("milter");
    daemon.signal(Signal::TERM);
    wait_until("the socket to close", || TcpStream::connect(("127.0.0.1", port)).is_err());
    assert!(milter.send_content(mail, begun).is_rejected());
    assert!(daemon.wait().success());
    assert!(daemon.log().contains("found_in=From"));
    assert!(daemon.run(&["reload"]).stderr.contains("no daemon is running"));
}

#[test]
fn a_stale_socket_is_replaced_and_a_live_one_is_not() {
    let site = Site::blocking(LISTED, "[listen]\npolicy = 'unix:p.sock'\nmode = '0604'");
    let first = site.serve(&[]);
    assert_eq!(fs::metadata(site.path("p.sock")).unwrap().permissions().mode() & 0o777, 0o604);
    assert!(refusal(&site, &[]).contains("another bloomgate is already serving"));
    assert!(refusal(&site, &["--state=other"]).contains("already listening"));
    assert!(refusal(&site, &["--state=other", "--policy=unix:block.txt"]).contains("no socket"));
    assert!(first.policy().blocks(LISTED));

    drop(first);
    assert!(site.path("p.sock").exists());
    let mut second = site.serve(&[]);
    assert!(second.policy().blocks(LISTED));
    second.stop();
    assert!(!site.path("p.sock").exists());
}

#[test]
fn a_deep_state_directory_has_a_control_socket() {
    let site = Site::blocking(LISTED, "listen.policy = 'inet:127.0.0.1:0'");
    let state = format!("--state={}", "deep/".repeat(40));
    let _daemon = site.spawn(site.command(&["serve", &state])).ready();
    site.run(&["reload", &state]).ok();
}

#[test]
fn wrong_settings_are_named() {
    for (setting, named) in [
        ("miltr = 'unix:a'", "miltr"),
        ("milter = '127.0.0.1:8891'", "inet:HOST:PORT"),
        ("milter = { socket = 'unix:a', alow_from = [] }", "alow_from"),
        ("milter = 'unix:a'\ngroup = 'no-such-group'", "listen.group"),
        ("milter = 'unix:a'\nmode = 0o660", "\"0660\""),
        ("milter = 'unix:a'\nallow_from = ['lan']", "\"lan\" is no network"),
        ("milter = 'tls:127.0.0.1:0'", "[listen.tls]"),
    ] {
        let site = Site::blocking(LISTED, &format!("[listen]\n{setting}"));
        for said in [refusal(&site, &[]), site.run(&["lint"]).stderr] {
            assert!(said.contains(named), "{said}");
        }
    }
}
