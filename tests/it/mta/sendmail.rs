use super::sandbox::{append, edit};
use super::*;

const SETTINGS: &str = "/etc/mail/sendmail.mc";

/// The tests connect faster than the packaged limits allow, on a machine that may be busy.
fn start_sendmail(above_mailers: &str, at_end: &str) {
    prepare_site();
    let load = "define(`confQUEUE_LA', `1000')define(`confREFUSE_LA', `1000')dnl";
    edit(SETTINGS, "\nMAILER(`local')", &format!("\n{load}\n{above_mailers}MAILER(`local')"));
    append(SETTINGS, at_end);
    for limit in ["GreetPause", "ClientRate", "ClientConn"] {
        append("/etc/mail/access", &format!("{limit}:198.51.100 0\n"));
    }
    append("/etc/mail/local-host-names", "example.org\n");
    sh("make -C /etc/mail; newaliases");
    start("/usr/sbin/sendmail -bD", 25);
}

fn check_quarantine() {
    assert_reply(&send("held@example.net", &[USER], "Subject: released\n").reply, "250");
    let listing = sh("mailq -qQ");
    let ids = listing.lines().filter(|line| line.contains("<held@example.net>"));
    for id in ids.map(|line| line.split([' ', '*', '-']).next().unwrap()) {
        sh(&format!("sendmail -qQ -qI{id} -Q"));
    }
    sh("sendmail -q");
    received("user", "Subject: released");
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_milter_carries_out_every_action() {
    on_debian(Some("sendmail"), || {
        let mut daemon = serve("mail-servers#sendmail", "milter");
        start_sendmail(&snippet("mail-servers", "INPUT_MAIL_FILTER"), "");
        check_envelope_headers_and_tags();
        check_other_fields();
        check_splits();
        check_withheld("dropped@example.net");
        check_init_and_doctor(&daemon, "Sendmail");
        check_quarantine();
        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451");
    });
}

#[test]
#[ignore = "needs root and .ci/debian-roots"]
fn the_socket_map_judges_the_envelope_sender() {
    on_debian(Some("sendmail"), || {
        let mut daemon = serve("mail-servers#sendmail", "socketmap");
        start_sendmail("", &snippet("mail-servers", "Kbloomgate"));
        for sender in [CLEAN, "", "suspect@example.net"] {
            deliver(sender, &[USER], "");
        }
        for sender in [
            LISTED,
            "Spammer+x@EXAMPLE.net",
            "\"spammer\"@example.net",
            "@relay.example:spammer@example.net",
            "spammer(comment)@example.net",
            "spammer@example.net.",
            "a@mx.spam.example.com",
        ] {
            assert_reply(&send(sender, &[USER], "").reply, "550 5.7.1");
        }
        assert_reply(&send("later@example.net", &[USER], "").reply, "450 4.7.1");
        let both = [USER, "postmaster@example.org"];
        assert_reply(&send(LISTED, &both, "").recipients[1], "250");
        assert_reply(&send("dropped@example.net", &both, "Subject: dropped\n").reply, "250");
        received("admin", "Subject: dropped");
        assert!(!mailbox("user").concat().contains("Subject: dropped"));
        check_quarantine();
        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451 4.3.0");
    });
}
