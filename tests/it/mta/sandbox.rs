//! A private machine for one test, so that snippets run with their own paths and ports.
//!
//! The test starts itself again in new namespaces. There it has only a loopback interface, its
//! changes to the system's folders stay in memory, and all its processes end with it.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::chroot;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{BLOOMGATE, PATIENCE, Ran, run};

const PACKAGES: &str = "/opt/bloomgate-mail-servers";
const INSIDE: &str = "INSIDE_MAIL_SANDBOX";
const LOG: &str = "/run/server.log";
/// Debian 12 and 13.
const RELEASES: [&str; 2] = ["bookworm", "trixie"];
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// Runs the test with these folders of `.ci/mail-servers` laid over the system.
pub fn isolated(packages: &[&str], test: fn()) {
    in_namespaces(&["host"], |_| lay_over_host(packages), test);
}

/// Runs the test on each Debian release, with the spam filters, Unbound and this mail server of
/// `.ci/debian-roots` as their packages have set them up.
pub fn on_debian(server: Option<&str>, test: fn()) {
    let layers: Vec<_> = server.into_iter().chain(["filters", "base"]).collect();
    in_namespaces(&RELEASES, |release| enter(release, &layers), test);
}

/// Runs the test on a minimal Debian 13, such as a container image starts from, with this further
/// layer of `.ci/debian-roots`.
pub fn on_debian_13(layer: Option<&str>, test: fn()) {
    let layers: Vec<_> = layer.into_iter().chain(["base"]).collect();
    in_namespaces(&RELEASES[1..], |release| enter(release, &layers), test);
}

pub fn is_debian_12() -> bool {
    std::env::var(INSIDE).unwrap() == RELEASES[0]
}

fn in_namespaces(systems: &[&str], furnish: impl Fn(&str), test: fn()) {
    if let Ok(system) = std::env::var(INSIDE) {
        sh("ip link set lo up
            ip address add 198.51.100.1/24 dev lo
            hostname mx.example.org
            mount -t tmpfs -o mode=755 none /run");
        furnish(&system);
        write("/etc/hosts", "127.0.0.1 mx.example.org localhost\n");
        write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        let _log = LogOnFailure;
        return test();
    }
    for system in systems {
        let mut again = Command::new("unshare");
        again.args(["--mount", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]);
        again.arg(std::env::current_exe().unwrap()).env(INSIDE, system);
        // They may name files that are not in there.
        again.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
        let name = std::thread::current().name().unwrap().to_owned();
        let ran = run(again.args(["--ignored", "--nocapture", "--exact", &name]), "");
        let has_passed = ran.status == 0 && ran.stdout.contains(" 1 passed");
        assert!(has_passed, "on {system}: {}{}", ran.stdout, ran.stderr);
        print!("{}", ran.stdout);
    }
}

/// Mounts the layers, with a further one in memory whose name is `/run/NAME-upper`.
fn mount_layers(name: &str, lower: &[String], at: &str) {
    let (upper, work) = (format!("/run/{name}-upper"), format!("/run/{name}-work"));
    execute(&format!("mkdir -p -m 755 {upper} {work} {at}"));
    let options = format!("lowerdir={},upperdir={upper},workdir={work}", lower.join(":"));
    execute(&format!("mount -t overlay -o {options} none {at}"));
}

fn installed(name: &str) -> String {
    let folder = format!("{PACKAGES}/{name}");
    assert!(Path::new(&folder).exists(), "{folder} is missing; .ci/run makes it");
    folder
}

fn lay_over_host(packages: &[&str]) {
    for top in ["etc", "usr", "var"] {
        let layers = packages.iter().map(|package| format!("{}/{top}", installed(package)));
        let lower = layers.chain([format!("/{top}")]).filter(|it| Path::new(it).exists());
        mount_layers(top, &lower.collect::<Vec<_>>(), &format!("/{top}"));
    }
    execute("mount -t tmpfs -o mode=755 none /var/mail");
}

fn enter(release: &str, layers: &[&str]) {
    let lower: Vec<_> = layers.iter().map(|it| installed(&format!("{release}/{it}"))).collect();
    mount_layers("root", &lower, "/run/root");
    let [source, built] = [Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(BLOOMGATE)];
    for folder in [Path::new("/dev"), Path::new("/proc"), source, built.parent().unwrap()] {
        let inside = format!("/run/root{}", folder.display());
        fs::create_dir_all(&inside).unwrap();
        run(Command::new("mount").arg("--rbind").arg(folder).arg(inside), "").ok();
    }
    chroot("/run/root").unwrap();
    std::env::set_current_dir("/").unwrap();
}

/// Returns the output of a script, each of whose commands must succeed.
#[track_caller]
pub fn sh(script: &str) -> String {
    try_sh(script).ok()
}

pub fn try_sh(script: &str) -> Ran {
    run(command("sh -exc").arg(script), "")
}

pub fn append(path: &str, text: &str) {
    fs::write(path, fs::read_to_string(path).unwrap_or_default() + text).unwrap();
}

/// Replaces a text that stands once in a file.
#[track_caller]
pub fn edit(path: &str, old: &str, new: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert_eq!(text.matches(old).count(), 1, "{old:?} in {path}");
    fs::write(path, text.replace(old, new)).unwrap();
}

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env("PATH", SYSTEM_PATH).env("LC_ALL", "C.UTF-8");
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
#[expect(clippy::zombie_processes, reason = "it ends with the sandbox")]
pub fn start(line: &str, port: u16) {
    let log = File::options().create(true).append(true).open(LOG).unwrap();
    let mut server = command(line).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    // rspamd alone needs several seconds of CPU to read its rules.
    let deadline = Instant::now() + 5 * PATIENCE;
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert_eq!(server.try_wait().unwrap(), None, "{line} has ended");
        assert!(Instant::now() < deadline, "{line} does not listen");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn server_log() -> String {
    String::from_utf8_lossy(&fs::read(LOG).unwrap_or_default()).into_owned()
}

struct LogOnFailure;

impl Drop for LogOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = server_log() + &fs::read_to_string("/var/log/mail.log").unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the servers' logs:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
