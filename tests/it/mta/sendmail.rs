use super::sandbox::{execute, execute_with, isolated, start, write};
use super::*;

const SENDMAIL: &str = "/usr/libexec/sendmail/sendmail";

fn start_sendmail(above_mailers: &str, at_end: &str) {
    let source = configuration("sendmail.mc", &[above_mailers, at_end]);
    write("/etc/mail/sendmail.cf", &execute_with("m4", &source));
    write("/etc/mail/local-host-names", "");
    write("/etc/mail/service.switch", "hosts files\n");
    start(&format!("{SENDMAIL} -bD"), 25);
}

fn check_quarantine() {
    deliver("held@example.net", &[USER], "");
    assert!(execute(&format!("{SENDMAIL} -bp -qQ")).contains("<held@example.net>"));
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn the_milter_carries_out_every_action() {
    isolated(&["sendmail"], || {
        let mut daemon = serve("sendmail", "milter");
        start_sendmail(&snippet("sendmail", "INPUT_MAIL_FILTER"), "");
        check_envelope_headers_and_tags();
        check_other_fields();
        check_splits();
        check_discard();
        check_quarantine();
        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451");
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn the_socket_map_judges_the_envelope_sender() {
    isolated(&["sendmail"], || {
        let mut daemon = serve("sendmail", "socketmap");
        start_sendmail("", &snippet("sendmail", "Kbloomgate"));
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
        check_discard();
        check_quarantine();
        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451 4.3.0");
    });
}
