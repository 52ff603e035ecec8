//! The Debian package and the RPM, from building them to removing them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use crate::manual::assert_links_exist;
use crate::mta::sandbox::{isolated, sh, try_sh};
use crate::support::manual::snippet;
use crate::support::postfix::Postfix;
use crate::support::{BLOOMGATE, Site, assert_says, run, wait_until};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");
const CACHE: &str = "/var/lib/bloomgate/cache";
/// No systemd runs in there. This notes each call that would need it, and how many indexes were
/// ready by then.
const SYSTEMCTL: &str = "#!/bin/sh
case $* in *preset* | *is-enabled*) exec /run/systemctl --root=/ \"$@\" ;; *is-active*) exec test -e /run/active ;; esac
echo \"$* with $(find /var/lib/bloomgate -name '*.index' | wc -l) indexes\" >> /run/calls
";

#[test]
#[ignore = "needs root, Postfix, systemctl, cargo-deb and lintian"]
fn the_deb_is_lintian_clean_installs_blocks_a_sender_upgrades_and_purges() {
    isolated(&[], || {
        build("deb", "--fast --compress-type=gz --compress-system -o /run/bloomgate.deb");
        sh("lintian --allow-root --fail-on error,warning /run/bloomgate.deb");
        // Only the lintian of Debian 13 knows that these belong under /usr.
        assert!(!sh("dpkg --contents /run/bloomgate.deb").contains(" ./lib/"));
        clear_the_sandbox();
        let install = "dpkg --install /run/bloomgate.deb";
        assert_says(&calls_of(install), &["restart bloomgate.service"]);
        sh("test -L /etc/systemd/system/multi-user.target.wants/bloomgate.service");
        use_the_package(install);
        assert_says(&calls_of("dpkg --purge bloomgate"), &["stop ", "bloomgate-milter.socket"]);
        assert_eq!(sh("find /run/*-upper -name '*bloomgate*'"), "");
    });
}

/// This machine's packages are not RPMs, so the dependencies are only looked at.
#[test]
#[ignore = "needs root, Postfix, systemctl, rpm and rpmlint"]
fn the_rpm_is_rpmlint_clean_installs_blocks_a_sender_upgrades_and_is_erased() {
    isolated(&[], || {
        build("rpm", "--define '_rpmdir /run' --define '_binary_payload w1.zstdio'");
        sh(&format!("rpmlint --strict --rpmlintrc {SOURCE}/packaging/rpm/rpmlintrc /run/*.rpm"));
        assert_says(&sh("rpm -qp --requires /run/*.rpm"), &["libc.so.6", "/usr/sbin/useradd"]);
        assert_says(&sh("rpm -qp --configfiles /run/*.rpm"), &["bloomgate.toml", "block.txt"]);
        clear_the_sandbox();
        let rpm = "rpm --dbpath /run/rpmdb --nodeps --force-debian";
        let install = format!("{rpm} --upgrade --replacepkgs /run/*.rpm");
        assert!(!calls_of(&install).contains("start"));
        use_the_package(&install);
        let calls = calls_of(&format!("{rpm} --erase bloomgate"));
        assert_says(&calls, &["disable --now", "bloomgate-milter.socket"]);
        sh(
            "test ! -e /usr/bin/bloomgate; grep junk.example /etc/bloomgate/lists/block.txt.rpmsave",
        );
    });
}

fn build(kind: &str, flags: &str) {
    let mut shell = Command::new("sh");
    let line = format!(r#"packaging/build-{kind} --binary "$0" {flags}"#);
    run(shell.args(["-c", &line, BLOOMGATE]).current_dir(SOURCE), "").ok();
}

/// Makes the sandbox look like a server that runs systemd and has no bloomgate yet.
fn clear_the_sandbox() {
    sh("mkdir -p /run/systemd/system
        mv /usr/bin/systemctl /run
        rm -f /usr/bin/bloomgate /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d/*");
    fs::write("/usr/bin/systemctl", SYSTEMCTL).unwrap();
    fs::set_permissions("/usr/bin/systemctl", Permissions::from_mode(0o755)).unwrap();
}

/// Runs a command, and returns what systemd was asked to do.
fn calls_of(command: &str) -> String {
    sh(&format!(": > /run/calls; {command}"));
    fs::read_to_string("/run/calls").unwrap()
}

fn use_the_package(install: &str) {
    sh("test -s /usr/share/man/man1/bloomgate-serve.1.gz
        test -s /usr/share/bash-completion/completions/bloomgate
        test -s /usr/share/doc/bloomgate/docs/getting-started.md
        bloomgate lint");
    assert_links_exist(&["/usr/share/doc/bloomgate"]);
    block_a_sender();
    upgrade(install);
}

fn block_a_sender() {
    let unit = fs::read_to_string("/usr/lib/systemd/system/bloomgate.service").unwrap();
    let value = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    let mut as_systemd_would = Command::new("setpriv");
    as_systemd_would.args(["--reuid", value("User="), "--regid", value("User="), "--init-groups"]);
    as_systemd_would.args(value("ExecStart=").split(' ')).current_dir("/");
    let mut daemon = Site::new("", &[]).spawn(as_systemd_would).ready();

    let postfix = Postfix::start(&snippet("../README", "smtpd_milters"));
    let reply =
        |sender| postfix.client("").send(sender, &["user@rcpt.test"], "Subject: hi\n").reply;
    assert!(reply("spammer@example.com").starts_with("550 "));
    assert!(reply("pest@example.net").starts_with("250 "));

    sh("bloomgate add pest@example.net; echo junk.example >> /etc/bloomgate/lists/block.txt");
    assert!(reply("pest@example.net").starts_with("550 "));
    wait_until("the edited list", || reply("a@junk.example").starts_with("550 "));
    assert!(try_sh("bloomgate explain spammer+x@example.com").stdout.contains("lists/block.txt:4"));

    let mta = format!("--mta postfix --mta-config {}", postfix.folder.path("etc").display());
    assert!(sh(&format!("bloomgate init {mta}")).contains("Kept /etc/bloomgate/bloomgate.toml"));
    sh(&format!("{}; bloomgate doctor {mta} pest@example.net", value("ExecReload=")));
    daemon.stop();
}

fn upgrade(install: &str) {
    sh(&format!(
        "rm -r {CACHE}; seq -f 'user%.0f@spam.example' 60000 >> /etc/bloomgate/lists/block.txt"
    ));
    sh("touch /run/active");
    let calls = calls_of(install);
    assert!(
        calls.contains("restart bloomgate.service with ")
            && !calls.contains("restart bloomgate.service with 0"),
        "{calls}"
    );
    let owner = |path: &Path| path.metadata().unwrap().uid();
    let daemons_user = sh("id -u bloomgate").trim().parse::<u32>().unwrap();
    assert!(fs::read_dir(CACHE).unwrap().all(|file| owner(&file.unwrap().path()) == daemons_user));
    assert_eq!(try_sh("bloomgate check pest@example.net").status, 1);

    sh("echo 'no_such_key = 1' >> /etc/bloomgate/bloomgate.toml");
    assert!(!calls_of(install).contains("restart"));
}
