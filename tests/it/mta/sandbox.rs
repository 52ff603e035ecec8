//! A private machine for one test, so that snippets run with their own paths and ports.
//!
//! The test starts itself again in new namespaces. There it has only a loopback interface, its
//! changes to the system's folders stay in memory, and all its processes end with it.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use crate::support::{BLOOMGATE, run, wait_until};

const PACKAGES: &str = "/opt/bloomgate-mail-servers";
const INSIDE: &str = "INSIDE_MAIL_SANDBOX";
const LOG: &str = "/run/server.log";

/// Runs the test with these folders of `.ci/mail-servers` laid over the system.
pub fn isolated(packages: &[&str], test: fn()) {
    if std::env::var_os(INSIDE).is_some() {
        furnish(packages);
        let _log = LogOnFailure;
        return test();
    }
    let mut again = Command::new("unshare");
    again.args(["--mount", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]);
    again.arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    again.args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]);
    let ran = run(&mut again, "");
    assert!(ran.status == 0 && ran.stdout.contains(" 1 passed"), "{}{}", ran.stdout, ran.stderr);
    print!("{}", ran.stdout);
}

fn furnish(packages: &[&str]) {
    execute("ip link set lo up");
    execute("hostname mx.example.org");
    execute("mount -t tmpfs -o mode=755 none /run");
    for package in packages {
        let folder = Path::new(PACKAGES).join(package);
        assert!(folder.exists(), "{} is missing; run .ci/mail-servers", folder.display());
    }
    for top in ["etc", "usr", "var"] {
        let layers = packages.iter().map(|package| format!("{PACKAGES}/{package}/{top}:"));
        let lower: String =
            layers.filter(|it| Path::new(it.trim_end_matches(':')).exists()).collect();
        let [upper, work] = ["upper", "work"].map(|kind| format!("/run/{top}-{kind}"));
        execute(&format!("mkdir -m 755 {upper} {work}"));
        let options = format!("lowerdir={lower}/{top},upperdir={upper},workdir={work}");
        execute(&format!("mount -t overlay -o {options} none /{top}"));
    }
    execute("mount -t tmpfs -o mode=755 none /var/mail");
    execute("mkdir /var/mail/new");
    // smtpd runs its filters as a user who may not reach the build folder.
    write("/usr/bin/bloomgate", "");
    run(Command::new("mount").args(["--bind", BLOOMGATE, "/usr/bin/bloomgate"]), "").ok();
    write("/etc/hosts", "127.0.0.1 mx.example.org localhost\n127.0.0.77 pc7.dyn.example.net\n");
    write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
}

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

/// Returns the output of a command that must succeed. No word can hold a blank.
#[track_caller]
pub fn execute(line: &str) -> String {
    execute_with(line, "")
}

#[track_caller]
pub fn execute_with(line: &str, input: &str) -> String {
    run(&mut command(line), input).ok()
}

/// Replaces the file itself, and not what it may link to.
pub fn write(path: &str, text: &str) {
    _ = fs::remove_file(path);
    fs::write(path, text).unwrap();
}

/// Starts a server in the foreground, and waits until it listens.
pub fn start(line: &str, port: u16) {
    let log = File::create(LOG).unwrap();
    let mut server = command(line).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    wait_until(line, || {
        assert_eq!(server.try_wait().unwrap(), None, "{line} has ended");
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}

pub fn server_log() -> String {
    String::from_utf8_lossy(&fs::read(LOG).unwrap_or_default()).into_owned()
}

struct LogOnFailure;

impl Drop for LogOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", server_log());
        }
    }
}
