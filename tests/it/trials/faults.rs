//! Disks that fail, fill up or stall. `strace` makes the daemon's own system calls fail.

use std::fs::{self, File};
use std::process::{Child, Command};

use bloomgate::index::Layered;
use rustix::process::{Pid, kill_process};

use super::{Edition, drafts, is_long};
use crate::mta::sandbox::{execute, isolated};
use crate::support::{Daemon, Signal, Site, wait_until};

/// Every system call by which a reload touches files.
pub const CALLS: [&str; 13] = [
    "openat",
    "statx",
    "read",
    "pread64",
    "pwrite64",
    "ftruncate",
    "flock",
    "fsync",
    "fdatasync",
    "rename",
    "mkdir",
    "getdents64",
    "unlink",
];

pub struct Tamper(Child);

impl Tamper {
    /// Each rule is in the syntax of strace's `inject`.
    pub fn with(daemon: &Daemon, rules: &[&str]) -> Self {
        let mut strace = Command::new("strace");
        strace.args(["-f", "-o"]).arg(daemon.path("calls")).args(["-p", &daemon.pid().to_string()]);
        strace.args(rules.iter().map(|rule| format!("--inject={rule}")));
        if rules[0].starts_with("read:") {
            // The daemon reads its sockets and wakes its threads with this call, too.
            for file in ["block.txt", "bloomgate.toml"] {
                strace.arg("-P").arg(daemon.path(file));
            }
        }
        let tamper =
            Self(strace.stderr(File::create(daemon.path("strace")).unwrap()).spawn().unwrap());
        wait_until("strace to attach", || daemon.read("strace").contains("attached"));
        tamper
    }
}

impl Drop for Tamper {
    fn drop(&mut self) {
        _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs strace and root"]
fn whichever_call_fails_a_reload_succeeds_or_changes_nothing() {
    let mut edition = Edition(0);
    let daemon = Site::blocking(&edition.text(), "watch = false").serve(&["policy"]);
    let (mut policy, mut refused, mut survived) = (daemon.policy(), 0, 0);
    // The last part says whether the fault lasts.
    let faults = [("EIO", ""), ("EIO", "+"), ("ENOSPC", "+"), ("EROFS", "+")];
    for (error, lasting) in &faults[..if is_long() { faults.len() } else { 1 }] {
        for call in CALLS {
            for number in 1.. {
                let rule = format!("{call}:error={error}:when={number}{lasting}");
                daemon.write("block.txt", edition.next().text());
                let ran = (Tamper::with(&daemon, &[&rule]), daemon.run(&["reload"])).1;
                let found = edition.or_next(&mut policy);
                assert_eq!(found != edition, ran.status == 0, "{rule}: {ran:?}");
                assert!(
                    ran.status == 0 || ran.stderr.contains("os error") && ran.stderr.contains("/"),
                    "{rule}: {ran:?}"
                );
                edition = found;
                if !daemon.read("calls").contains("INJECTED") {
                    assert_eq!(ran.status, 0, "{rule}: {ran:?}");
                    break;
                }
                *if ran.status == 0 { &mut survived } else { &mut refused } += 1;
            }
        }
    }
    println!("failed calls: {refused} reloads refused, {survived} went through");
    assert!(refused > 20);
    assert_eq!(drafts(&daemon), [""; 0]);
}

#[test]
#[ignore = "needs strace and root"]
fn whichever_call_fails_appended_lines_come_into_force_whole_or_not_at_all() {
    let daemon = Site::blocking("a.test\n", "watch = false").serve(&["policy"]);
    let (mut policy, mut lines, mut refused) = (daemon.policy(), 1, 0);
    for call in CALLS.into_iter().filter(|call| is_long() || !["openat", "statx"].contains(call)) {
        for number in 1.. {
            let (rule, sender) =
                (format!("{call}:error=EIO:when={number}"), format!("n{lines}@x.test"));
            daemon.append("block.txt", &format!("{sender}\n"));
            lines += 1;
            let ran = (Tamper::with(&daemon, &[&rule]), daemon.run(&["reload"])).1;
            assert_eq!(policy.blocks(&sender), ran.status == 0, "{rule}: {ran:?}");
            refused += u32::from(ran.status != 0);
            daemon.run(&["reload"]).ok();
            assert!(policy.blocks(&sender), "{rule}");
            assert_eq!(Layered::open(&daemon.cached_index()).unwrap().summary().entries, lines);
            if !daemon.read("calls").contains("INJECTED") {
                break;
            }
        }
    }
    assert!(refused > 3);
    assert_eq!(drafts(&daemon), [""; 0]);
}

#[test]
#[ignore = "needs strace and root"]
fn a_fold_that_cannot_be_written_leaves_the_layer_serving() {
    for call in ["fsync", "rename"] {
        let daemon = Site::blocking("a.test\n", "").serve(&["policy"]);
        let mut policy = daemon.policy();
        daemon.append("block.txt", "b.test\n");
        wait_until("the layer", || policy.blocks("a@b.test"));
        // To append to a layer takes neither call.
        let tamper = Tamper::with(&daemon, &[&format!("{call}:error=ENOSPC:when=1+")]);
        daemon.append("block.txt", &String::from_iter((1..=5).map(|it| Edition(it).text() + "\n")));
        daemon.log_line("its maintenance failed: cannot write");
        drop(tamper);
        assert!(Edition(5).is_served(|sender| policy.blocks(sender)));
        let stored = Layered::open(&daemon.cached_index()).unwrap();
        assert!(stored.wants_fold() && stored.summary().entries == 5 * Edition::ENTRIES + 3);
        assert_eq!(drafts(&daemon), [""; 0]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_or_read_only_disk_leaves_the_old_list_serving() {
    isolated(&[], || {
        let site = Site::blocking(&Edition(0).text(), "watch = false");
        let state = site.path("state").display().to_string();
        fs::create_dir(&state).unwrap();
        execute(&format!("mount -t tmpfs -o size=8m none {state}"));
        let mut daemon = site.serve(&["policy"]);
        site.write("block.txt", Edition(1).text());
        let assert_refused = |daemon: &Daemon, cause: &str| {
            let ran = site.run(&["reload"]);
            assert!(
                ran.status == 2 && ran.stderr.contains(cause) && ran.stderr.contains(&state),
                "{ran:?}"
            );
            assert_eq!(Edition(0).or_next(&mut daemon.policy()), Edition(0));
        };

        assert!(fs::write(site.path("state/ballast"), vec![1; 9 << 20]).is_err());
        assert_refused(&daemon, "No space left");
        daemon.stop();
        daemon = site.serve(&["policy"]);
        assert_refused(&daemon, "No space left");
        fs::remove_file(site.path("state/ballast")).unwrap();

        execute(&format!("mount --bind -o ro {state} {state}"));
        assert_refused(&daemon, "Read-only");
        execute(&format!("umount {state}"));
        site.run(&["reload"]).ok();
        assert_eq!(Edition(0).or_next(&mut daemon.policy()), Edition(1));
    });
}

#[test]
#[ignore = "needs strace and root"]
fn misses_are_answered_while_hits_wait_for_a_slow_disk() {
    let settings = "watch = false\nfalse_positive_rate = 1e-9";
    let daemon = Site::blocking(&Edition(0).text(), settings).serve(&["policy"]);
    // No block is in the page cache, and a read that may wait takes ten minutes.
    let tamper = Tamper::with(&daemon, &["preadv2:error=EAGAIN", "pread64:delay_enter=600s"]);
    std::thread::scope(|scope| {
        // More than the daemon has threads for.
        let ask = |number| {
            let mut policy = daemon.policy();
            scope.spawn(move || policy.blocks(&Edition(0).sender(number)))
        };
        let hits: Vec<_> = (0..80).map(ask).collect();
        wait_until("the hits to reach the disk", || {
            daemon.read("calls").matches("INJECTED").count() >= hits.len()
        });
        let mut policy = daemon.policy();
        assert!((0..200).all(|number| !policy.blocks(&Edition(1).sender(number))));
        assert!(hits.iter().all(|hit| !hit.is_finished()));
        drop(tamper);
        assert!(hits.into_iter().all(|hit| hit.join().unwrap()));
    });
}
