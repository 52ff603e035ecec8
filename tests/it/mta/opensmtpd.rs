use super::sandbox::{execute, isolated, start, write};
use super::*;

fn start_smtpd() -> Daemon {
    for user in ["opensmtpd", "opensmtpq", "keeper"] {
        execute(&format!("useradd --system --user-group --home-dir /var/mail {user}"));
    }
    execute("mkdir -p /var/lib/opensmtpd/empty");
    execute("chown -R keeper /var/mail");
    write("/etc/smtpd.conf", &configuration("smtpd.conf", &[&snippet("opensmtpd", "proc-exec")]));
    start("/usr/sbin/smtpd -d", 25);
    serve("opensmtpd", "policy")
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn the_filter_carries_out_what_smtpd_can() {
    isolated(&["opensmtpd"], || {
        let _daemon = start_smtpd();
        check_envelope_headers_and_tags();
        assert_reply(&send("x:spammer@example.net", &[USER], "").reply, "550 5.7.1");
        assert_reply(&send("dropped@example.net", &[USER], "").reply, "550 5.7.1");
        assert_reply(&send(CLEAN, &[USER], &padded_header(200_000)).reply, "550 5.7.1");
        assert_reply(&send(CLEAN, &[USER], &padded_header(1_100_000)).reply, "552 5.3.4");

        let (_, held) = deliver("held@example.net", &[USER], "");
        assert!(held.contains("X-Bloomgate: quarantined\nX-Spam: Yes\n"), "{held}");

        check_other_fields();
        check_splits();

        let (_, long) = deliver(CLEAN, &[USER], &format!("\n{}\n..\n", "#".repeat(5000)));
        assert_eq!(long.matches('#').count(), 5000);
        assert!(long.ends_with("#\n.\n\ntext\n"), "{long}");
    });
}

#[test]
#[ignore = "needs root and .ci/mail-servers"]
fn smtpd_outlives_the_daemon() {
    isolated(&["opensmtpd"], || {
        let mut daemon = start_smtpd();
        daemon.stop();
        assert_reply(&send(CLEAN, &[USER], "").reply, "451 4.3.0");
        let _daemon = daemon.serve(&[]);
        assert_reply(&send(LISTED, &[USER], "").reply, "550 5.7.1");
        deliver(CLEAN, &[USER], "");
    });
}
