//! Sources that never answer, and files that never stand still.

use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, kill_process};

use super::*;
use crate::support::{Signal, assert_says, run, wait_until};

const GOOD: &str = "[[list]]\nsource = 'good.txt'\n";

fn assert_all_else_works(daemon: &Daemon, sender: &str) {
    daemon.write("good.txt", sender);
    wait_until("an edit of another list", || daemon.policy().blocks(sender));
    let token = daemon.read("state/admin.token");
    for path in ["/metrics", "/readyz", "/v1/status"] {
        assert_says(&get(daemon, path, &token), &["200 OK"]);
    }
    daemon.run(&["add", &format!("live-{sender}")]).ok();
    assert!(daemon.policy().blocks(&format!("live-{sender}")));
}

#[test]
fn a_pipe_that_nobody_writes_to_fails_a_reload_and_piles_up_no_threads() {
    let site = Site::new(GOOD, &[("good.txt", "a@spam.test")]);
    let mut daemon = site.serve(&["policy", "http"]);
    run(Command::new("mkfifo").arg(site.path("pipe")), "").ok();
    site.configure(&format!("{GOOD}[[list]]\nsource = 'pipe'"));
    let reload = || site.run(&["reload"]).fails(&["list pipe", "has not answered"]);
    reload();
    let at_first = threads(&daemon);
    (0..12).for_each(|_| reload());
    wait_until("no further thread to stay", || threads(&daemon) <= at_first);
    assert_all_else_works(&daemon, "b@spam.test");
    daemon.stop();

    let daemon = site.serve(&["policy"]);
    assert_says(&site.run(&["status"]).ok(), &["pipe has never loaded", "has not answered"]);
    site.write("pipe", "piped@spam.test\n");
    wait_until("the pipe's list", || daemon.policy().blocks("piped@spam.test"));
}

#[test]
fn a_command_waits_for_a_slow_pipe() {
    let site = Site::new("", &[]);
    run(Command::new("mkfifo").arg(site.path("pipe")), "").ok();
    thread::scope(|scope| {
        let check = scope.spawn(|| site.run(&["check", "--list", "pipe", "a@spam.test"]));
        let mut pipe = fs::File::options().write(true).open(site.path("pipe")).unwrap();
        // Longer than a file may take to answer.
        thread::sleep(Duration::from_secs(7));
        pipe.write_all(b"a@spam.test\n").unwrap();
        drop(pipe);
        assert_says(&check.join().unwrap().stdout, &["block"]);
    });
}

/// `real` shown at `mount` through FUSE.
struct Mount(Site, Child);

impl Mount {
    fn new(site: &Site) -> Self {
        fs::create_dir(site.path("mount")).unwrap();
        let mut bindfs = Command::new("bindfs");
        let child = bindfs.arg("-f").args([site.path("real"), site.path("mount")]).spawn().unwrap();
        wait_until("the mount", || site.path("mount/0.txt").exists());
        Self(site.clone(), child)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.1), signal).unwrap();
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = self.1.kill();
        _ = self.1.wait();
        _ = Command::new("umount").arg("--lazy").arg(self.0.path("mount")).status();
    }
}

#[test]
#[ignore = "needs bindfs and root"]
fn a_hung_mount_stops_only_its_own_lists() {
    let lists: String = (0..40).map(|n| format!("[[list]]\nsource = 'mount/{n}.txt'\n")).collect();
    let site = Site::new(&format!("{lists}{GOOD}"), &[("good.txt", "a@spam.test")]);
    (0..40).for_each(|n| site.write(&format!("real/{n}.txt"), senders(n..n + 1)));
    let mount = Mount::new(&site);
    let mut daemon = site.serve(&["policy", "http"]);

    mount.signal(Signal::STOP);
    assert_all_else_works(&daemon, "b@spam.test");
    assert_says(wait_for_state(&site, "39", ListState::LastGood).cause().unwrap(), &["hung"]);
    daemon.log_line("has not answered");
    site.configure(&format!("{lists}{GOOD}reply = 'Go away'"));
    for _ in 0..3 {
        site.run(&["reload"]).fails(&["has not answered"]);
    }
    assert_says(&daemon.policy().sender("b@spam.test"), &["Go away"]);
    assert!(daemon.policy().blocks("a39@spam.test"));
    wait_until("no more threads than a lane has", || threads(&daemon) <= 8);

    // No event tells of this edit, as none would of one on another host.
    site.write("real/39.txt", "new@spam.test");
    mount.signal(Signal::CONT);
    wait_until("the mount's lists", || daemon.policy().blocks("new@spam.test"));
    mount.signal(Signal::STOP);
    wait_for_state(&site, "0", ListState::LastGood);
    daemon.stop();
    for command in ["check", "explain"] {
        site.run(&[command, "new@spam.test"]).fails(&["list 0", "has not answered"]);
    }
    assert!(site.serve(&["policy"]).policy().blocks("new@spam.test"));
}

#[test]
fn a_file_that_never_stands_still_loads_and_holds_up_neither_its_neighbour_nor_a_reload() {
    let files = [("lists/grows.txt", "first@spam.test\n"), ("lists/hand.txt", "old@spam.test\n")];
    let daemon = Site::new("[[list]]\nsource = 'lists'", &files).serve(&["policy"]);
    let mut file = fs::File::options().append(true).open(daemon.path(files[0].0)).unwrap();
    let is_over = std::sync::Arc::new(AtomicBool::new(false));
    let writer = thread::spawn({
        let is_over = is_over.clone();
        move || {
            // It ends by itself if the test fails.
            for number in (0..1000).take_while(|_| !is_over.load(Relaxed)) {
                file.write_all(senders(number..number + 1).as_bytes()).unwrap();
                thread::sleep(Duration::from_millis(100));
            }
        }
    });
    daemon.write(files[1].0, "edited@spam.test\n");
    wait_until("the edit", || daemon.policy().blocks("edited@spam.test"));
    wait_until("an appended line", || daemon.policy().blocks("a20@spam.test"));
    daemon.run(&["reload"]).ok();
    assert!(!writer.is_finished());
    is_over.store(true, Relaxed);
}
