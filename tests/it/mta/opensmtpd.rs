use super::sandbox::{append, edit};
use super::*;
use crate::support::BLOOMGATE;

const SETTINGS: &str = "/etc/smtpd.conf";

/// As packaged, it takes no mail from outside.
fn start_smtpd() -> Daemon {
    prepare_site();
    fs::copy(BLOOMGATE, "/usr/bin/bloomgate").unwrap();
    edit(
        SETTINGS,
        "\nlisten on localhost\n",
        &format!("\n{}", snippet("mail-servers", "proc-exec")),
    );
    append(SETTINGS, "match from any for domain example.org action \"local\"\n");
    start("smtpd -d", 25);
    serve("mail-servers#opensmtpd", "policy")
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_filter_carries_out_what_smtpd_can() {
    on_debian(Some("opensmtpd"), || {
        let daemon = start_smtpd();
        check_init_and_doctor(&daemon, "OpenSMTPD");
        check_envelope_headers_and_tags();
        assert_reply(&send("x:spammer@example.net", &[USER], "").reply, "550 5.7.1");
        let reply = send("dropped@example.net", &[USER], "").reply;
        assert_reply(&reply, "550 5.7.1 The message is blocked (ref ");
        assert_reply(&send(CLEAN, &[USER], &padded_header(200_000)).reply, "550 5.7.1");
        assert_reply(&send(CLEAN, &[USER], &padded_header(1_100_000)).reply, "552 5.3.4");

        let held = deliver("held@example.net", &[USER], "");
        assert!(held.contains("X-Bloomgate: quarantined\nX-Spam: Yes\n"), "{held}");

        check_other_fields();
        check_splits();

        let long = deliver(CLEAN, &[USER], &format!("\n{}\n..\n", "#".repeat(5000)));
        assert_eq!(long.matches('#').count(), 5000);
        assert!(long.ends_with("#\n.\n\ntext\n"), "{long}");
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn smtpd_outlives_the_daemon() {
    on_debian(Some("opensmtpd"), || {
        let mut daemon = start_smtpd();
        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451 4.3.0");
        let _daemon = daemon.serve(&[]);
        assert_reply(&send(LISTED, &[USER], "").reply, "550 5.7.1");
        deliver(CLEAN, &[USER], "");
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn a_long_body_is_seen_whole() {
    on_debian(Some("opensmtpd"), || check_long_bodies(&start_smtpd()));
}
