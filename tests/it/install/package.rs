//! The Debian package, from building it to purging it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use crate::mta::sandbox::isolated;
use crate::support::manual::blocks_in;
use crate::support::postfix::Postfix;
use crate::support::{BLOOMGATE, Ran, Site, run, wait_until};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
const CACHE: &str = "/var/lib/bloomgate/cache";
/// No systemd runs in there. This notes each call that would need it, and how many indexes were
/// ready by then.
const SYSTEMCTL: &str = "#!/bin/sh
case $* in *preset* | *is-enabled*) exec /run/systemctl --root=/ \"$@\" ;; esac
echo \"$* with $(find /var/lib/bloomgate -name '*.index' | wc -l) indexes\" >> /run/calls
";

fn sh(script: &str) -> Ran {
    run(Command::new("sh").args(["-exc", script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin"), "")
}

#[test]
#[ignore = "needs root, Postfix, systemctl and cargo-deb"]
fn the_package_installs_blocks_a_sender_upgrades_and_purges() {
    isolated(&[], use_the_package);
}

fn build() {
    let mut build = Command::new(format!("{SOURCE}/packaging/build-deb"));
    build.args(["--binary", BLOOMGATE, "--fast", "--compress-type=gz", "--compress-system"]);
    run(build.args(["-o", "/run/bloomgate.deb"]), "").ok();
}

/// Makes the sandbox look like a server that runs systemd and has no bloomgate yet.
fn clear_the_sandbox() {
    sh("umount /usr/bin/bloomgate
        mkdir -p /run/systemd/system
        mv /usr/bin/systemctl /run
        rm -f /usr/bin/bloomgate /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d/*")
    .ok();
    fs::write("/usr/bin/systemctl", SYSTEMCTL).unwrap();
    fs::set_permissions("/usr/bin/systemctl", Permissions::from_mode(0o755)).unwrap();
}

/// Installs or upgrades, and returns what systemd was asked to do.
fn install() -> String {
    sh(": > /run/calls; dpkg --install /run/bloomgate.deb").ok();
    fs::read_to_string("/run/calls").unwrap()
}

fn use_the_package() {
    build();
    clear_the_sandbox();
    assert!(install().contains("restart bloomgate.service"));
    sh("test -L /etc/systemd/system/multi-user.target.wants/bloomgate.service
        test -s /usr/share/man/man1/bloomgate-serve.1.gz
        test -s /usr/share/bash-completion/completions/bloomgate
        test -s /usr/share/doc/bloomgate/docs/install.md
        bloomgate lint")
    .ok();
    block_a_sender();
    upgrade();
    sh("dpkg --purge bloomgate").ok();
    let left = sh("find /run/*-upper -name '*bloomgate*'").ok();
    assert_eq!(left, "");
}

fn block_a_sender() {
    let unit = fs::read_to_string("/lib/systemd/system/bloomgate.service").unwrap();
    let value = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let mut as_systemd_would = Command::new("setpriv");
    as_systemd_would.args(["--reuid", value("User="), "--regid", value("User="), "--init-groups"]);
    as_systemd_would.args(value("ExecStart=").split(' ')).current_dir("/");
    let mut daemon = Site::new("", &[]).spawn(as_systemd_would).ready();

    let in_readme =
        blocks_in("README.md").into_iter().find(|block| block.contains("smtpd_milters"));
    let postfix = Postfix::start(&in_readme.unwrap());
    let reply =
        |sender| postfix.client("").send(sender, &["user@rcpt.test"], "Subject: hi\n").reply;
    assert!(reply("spammer@example.com").starts_with("550 "));
    assert!(reply("pest@example.net").starts_with("250 "));

    sh("bloomgate add pest@example.net; echo junk.example >> /etc/bloomgate/lists/block.txt").ok();
    assert!(reply("pest@example.net").starts_with("550 "));
    wait_until("the edited list", || reply("a@junk.example").starts_with("550 "));
    assert!(sh("bloomgate explain spammer+x@example.com").stdout.contains("lists/block.txt:4"));

    let mta = format!("--mta postfix --mta-config {}", postfix.folder.path("etc").display());
    assert!(
        sh(&format!("bloomgate init {mta}")).ok().contains("Kept /etc/bloomgate/bloomgate.toml")
    );
    sh(&format!("{}; bloomgate doctor {mta} pest@example.net", value("ExecReload="))).ok();
    daemon.stop();
}

fn upgrade() {
    sh(&format!(
        "rm -r {CACHE}; seq -f 'user%.0f@spam.example' 60000 >> /etc/bloomgate/lists/block.txt"
    ))
    .ok();
    let calls = install();
    assert!(
        calls.contains("restart bloomgate.service with ")
            && !calls.contains("restart bloomgate.service with 0"),
        "{calls}"
    );
    let owner = |path: &Path| path.metadata().unwrap().uid();
    let daemons_user = sh("id -u bloomgate").ok().trim().parse::<u32>().unwrap();
    assert!(fs::read_dir(CACHE).unwrap().all(|file| owner(&file.unwrap().path()) == daemons_user));
    assert_eq!(sh("bloomgate check pest@example.net").status, 1);

    sh("echo 'no_such_key = 1' >> /etc/bloomgate/bloomgate.toml").ok();
    assert!(!install().contains("restart"));
}
