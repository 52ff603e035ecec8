//! The container image, as far as it can be tried without a container engine.

use std::fs;
use std::process::Command;

use crate::mta::postfix::start_postfix;
use crate::mta::sandbox::{append, on_debian, on_debian_13, sh};
use crate::support::manual::snippet;
use crate::support::milter::Mail;
use crate::support::smtp::Smtp;
use crate::support::{BLOOMGATE, Daemon, Ran, Site, assert_says, run};

const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Default)]
struct Image {
    environment: Vec<(String, String)>,
    user: String,
    volume: String,
    entrypoint: Vec<String>,
    arguments: Vec<String>,
    health_check: Vec<String>,
}

impl Image {
    /// Carries out the last stage of the `Containerfile` on this root folder.
    fn build() -> Self {
        sh(&format!(
            "install -D {BLOOMGATE} /run/build/src/target/dist/bloomgate
             install -D /dev/null /run/build/etc/ssl/certs/ca-certificates.crt"
        ));
        let file = fs::read_to_string(format!("{SOURCE}/Containerfile")).unwrap();
        let stage = file.split_once("\nFROM debian:13-slim\n").unwrap().1.replace("\\\n", "");
        let words = |json: &str| serde_json::from_str::<Vec<String>>(json).unwrap();
        let mut image = Self::default();
        for line in stage.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.split_once(' ').unwrap() {
                ("COPY", paths) => {
                    let paths = paths.replace("--from=build ", "/run/build");
                    let to = paths.split_once(' ').unwrap().1;
                    sh(&format!("cd {SOURCE}; mkdir -p $(dirname {to}); cp -r {paths}"));
                }
                ("RUN", script) => _ = sh(script),
                ("ENV", pair) => image.set(pair.split_once('=').unwrap()),
                ("USER", user) => image.user = user.into(),
                ("VOLUME", path) => image.volume = path.into(),
                ("ENTRYPOINT", json) => image.entrypoint = words(json),
                ("CMD", json) => image.arguments = words(json),
                ("HEALTHCHECK", rest) => {
                    image.health_check = words(rest.split_once("CMD").unwrap().1)
                }
                (other, _) => assert_eq!(other, "EXPOSE"),
            }
        }
        image
    }

    fn set(&mut self, (name, value): (&str, &str)) {
        self.environment.push((name.into(), value.into()));
    }

    /// As its user, and with nothing to write to but the volume and `/tmp`.
    fn command(&self, words: &[String]) -> Command {
        let (Self { volume, .. }, (user, group)) = (self, self.user.split_once(':').unwrap());
        let script = format!(
            r#"mount --bind {volume} {volume} && mount --bind /tmp /tmp && mount -o remount,bind,ro / &&
               exec setpriv --reuid {user} --regid {group} --clear-groups "$@""#
        );
        let mut command = Command::new("/usr/bin/unshare");
        command.args(["--mount", "sh", "-c", &script, "sh"]).args(words);
        command.env_clear().env("PATH", "/usr/bin").envs(self.environment.clone());
        command
    }

    fn run(&self, arguments: &str) -> Ran {
        run(self.command(&self.entrypoint).args(arguments.split(' ')), "")
    }

    fn start(&self) -> Daemon {
        Site::new("", &[])
            .spawn(self.command(&[&self.entrypoint[..], &self.arguments].concat()))
            .ready()
    }

    fn health(&self) -> i32 {
        run(&mut self.command(&self.health_check), "").status
    }
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_image_serves_without_root_reports_its_health_and_upgrades() {
    on_debian_13(None, || {
        let mut image = Image::build();
        image.run("serve").fails(&["allow_from"]);
        let compose = snippet("daemon", "services:").replace("172.22.1.0/24", "127.0.0.0/8");
        let variables = compose.lines().map(str::trim).filter(|it| it.starts_with("BLOOMGATE_"));
        variables.for_each(|line| image.set(line.split_once(": ").unwrap()));
        assert_eq!(image.health(), 1);

        sh("seq -f 'user%.0f@spam.example' 60000 >> /etc/bloomgate/lists/block.txt");
        let mut old = image.start();
        assert_eq!(image.health(), 0);
        assert_says(&sh(&format!("grep Uid /proc/{}/status", old.pid())), &["10001"]);
        image.run("add pest@example.net").ok();
        sh("rm -r /var/lib/bloomgate/cache");
        image.run("compile").ok();
        assert!(old.milter().send(Mail::from("<spammer@example.com>")).is_rejected());
        old.stop();
        assert_eq!(image.health(), 1);

        let new = image.start();
        assert!(new.milter().send(Mail::from("<pest@example.net>")).is_rejected());
        assert!(!new.log().contains("list local: compiled"), "{}", new.log());
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn postfix_asks_the_container_and_the_stacks_own_milter_and_defers_while_it_is_away() {
    on_debian(Some("postfix"), || {
        let mut daemon = Site::blocking("pest@example.net", "").serve(&[]);
        let own = "listen.milter = ['inet:127.0.0.1:9900', 'inet:127.0.0.1:11332']";
        let _stacks_milter = Site::blocking("junk@example.net", own).serve(&[]);
        // A stack's network may have IPv6, on which the image does not listen.
        append("/etc/hosts", "::1 bloomgate\n127.0.0.1 bloomgate rspamd antispam\n");
        // No smtpd may outlast its settings.
        start_postfix("max_use = 1\n");
        let reply = |sender| Smtp::connect(25).send(sender, &["user@example.org"], "").reply;
        let set = |line: &str| format!("postconf \"{}\"\n", line.trim());
        for script in [
            set(&snippet("daemon", "inet:rspamd:9900")),
            set(&snippet("daemon", "inet:antispam:11332")),
            set("smtpd_milters = inet:rspamd:9900") + &snippet("daemon", "postconf -h"),
        ] {
            sh(&format!("{script}touch -d 2020-01-01 /etc/postfix/main.cf; postfix reload"));
            for sender in ["pest@example.net", "junk@example.net"] {
                assert_says(&reply(sender), &["550 5.7.1"]);
            }
        }
        daemon.stop();
        assert_says(&reply("pest@example.net"), &["451 4.7.1"]);
    });
}

#[test]
#[ignore = "needs docker-compose"]
fn compose_accepts_the_example() {
    let site = Site::new("", &[("compose.yaml", &snippet("daemon", "services:"))]);
    let mut compose = Command::new("docker-compose");
    let read = run(compose.arg("--file").arg(site.path("compose.yaml")).arg("config"), "").ok();
    assert_says(&read, &["BLOOMGATE_LISTEN__ALLOW_FROM", "Containerfile"]);
}
