//! Postfix in its chroot. `crate::postfix` tries many more cases on a bare instance.

use super::sandbox::{append, is_debian_12, isolated, try_sh};
use super::*;
use crate::support::BLOOMGATE;

/// Postfix pauses for as long as its settings look freshly edited.
pub fn start_postfix(lines: &str) {
    prepare_site();
    append("/etc/postfix/main.cf", &format!("maillog_file = /var/log/mail.log\n{lines}"));
    sh("touch -d 2020-01-01 /etc/postfix/main.cf /etc/postfix/master.cf
        newaliases");
    // This fills the chroot, as the package's unit does.
    sh(if is_debian_12() { "/usr/lib/postfix/configure-instance.sh -" } else { "postfix check" });
    start("postfix start-fg", 25);
}

fn check_envelope() {
    deliver(CLEAN, &[USER], "");
    let sent = send(LISTED, &[USER, "abuse@example.org"], "");
    assert_reply(&sent.recipients[0], "550 5.7.1");
    assert_reply(&sent.reply, "250");
    let reply = send("jörg@example.net", &[USER], "").reply;
    assert_says(&reply.replace(['<', '>'], ""), &["550 5.7.1", "Sender jörg@example.net is"]);
}

fn check_discard_and_quarantine() {
    check_withheld("dropped@example.net");
    check_withheld("held@example.net");
    let queue = sh("postqueue -j");
    let held: Vec<_> = queue.lines().filter(|line| line.contains(r#""hold""#)).collect();
    assert!(held.len() == 4 && held.iter().all(|line| line.contains(USER)), "{queue}");
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_milter_carries_out_every_action() {
    on_debian(Some("postfix"), || {
        let daemon = serve_with("recipients.aliases = '/etc/aliases'");
        start_postfix(&(snippet("postfix", "8891") + &snippet("postfix", "non_smtpd_milters")));
        check_envelope();
        check_envelope_headers_and_tags();
        check_other_fields();
        check_splits();
        check_discard_and_quarantine();
        sh("echo text | sendmail -f suspect@example.net other@example.org");
        wait_until("a tag on mail from sendmail(1)", || {
            let is_local = |text: &String| text.contains("from userid 0");
            mailbox("other").iter().any(|text| is_local(text) && text.contains("X-Bloomgate"))
        });
        assert_says(&daemon.run(&["init"]).ok(), &["\"example.org\"", "127.0.0.0/8"]);
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_policy_service_loses_no_exempt_recipients_copy() {
    on_debian(Some("postfix"), || {
        let _daemon = serve_with("listen.policy = 'inet:127.0.0.1:10040'");
        start_postfix(&snippet("postfix", "10040"));
        check_envelope();
        check_discard_and_quarantine();
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_socketmap_judges_the_envelope_sender() {
    on_debian(Some("postfix"), || {
        let _daemon = serve_with("listen.socketmap = 'inet:127.0.0.1:10041'");
        start_postfix(&snippet("postfix", "10041"));
        check_envelope();
        for pair in [[USER, "abuse@example.org"], ["abuse@example.org", USER]] {
            let subject = format!("Subject: first to {}\n", pair[0]);
            let sent = send("dropped@example.net", &pair, &subject);
            assert_reply(&sent.recipients[usize::from(pair[1] == USER)], "550 5.7.1");
            received("admin", &subject);
        }
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn what_init_writes_and_prints_reaches_a_socket_in_the_chroot_and_satisfies_doctor() {
    on_debian(Some("postfix"), || {
        let unit = snippet("postfix", "[Socket]");
        let value = |key: &str| unit.lines().rev().find_map(|it| it.strip_prefix(key)).unwrap();
        let (path, site) = (value("ListenStream="), Site::new("", &[]));
        fs::remove_file(site.path("bloomgate.toml")).unwrap();
        let printed = site.run(&["init", "--state=state", &format!("--socket=unix:{path}")]).ok();
        assert_says(&printed, &[&unit, "systemctl stop bloomgate"]);

        sh(&format!("mkdir $(dirname {path})"));
        let mut serve = site.command(&["serve"]);
        serve.env("BLOOMGATE_LISTEN__GROUP", value("SocketGroup="));
        let daemon = site.spawn(serve).ready();
        let line = printed.lines().find(|line| line.starts_with("smtpd_milters")).unwrap();
        start_postfix(&format!("{line}\n"));
        assert_reply(&send("spammer@example.com", &[USER], "").reply, "550 5.7.1");
        deliver(CLEAN, &[USER], "");
        assert_says(&daemon.run(&["doctor"]).ok(), &["asks the daemon"]);
    });
}

/// Runs the `$` lines of a console block. Each line below one must begin a line of its output, up
/// to an ellipsis or a ref.
fn follow(block: &str) {
    let mut output = String::new();
    for line in block.lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            output = try_sh(command).stdout;
        } else {
            let start = line.split(" …").next().unwrap().split("(ref ").next().unwrap();
            assert!(output.lines().any(|it| it.starts_with(start)), "{line}\nis not in\n{output}");
        }
    }
}

/// `install::package` tests the first step, whose files are only copied here.
#[test]
#[ignore = "needs root, Postfix and curl"]
fn the_manuals_first_page_leads_to_a_refused_mail() {
    isolated(&[], || {
        let source = env!("CARGO_MANIFEST_DIR");
        sh(&format!(
            "ln -sf {BLOOMGATE} /usr/bin/bloomgate; mkdir -p /etc/bloomgate
            cp -r {source}/packaging/bloomgate.toml {source}/lists /etc/bloomgate"
        ));
        start("bloomgate serve", 8891);
        sh("postconf maillog_file=/var/log/mail.log; newaliases");
        start("postfix start-fg", 25);
        sh(&snippet("getting-started", "postconf"));
        follow(&snippet("getting-started", "curl"));
        follow(&snippet("getting-started", "bloomgate remove"));
        assert_says(&sh(&snippet("getting-started", "\nbloomgate init")), &["Kept", "127.0.0.0/8"]);
    });
}
