//! `bloomgate init`

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::manual::blocks_for_mta;
use crate::support::{BLOOMGATE, Ran, Site, assert_says};

/// A folder with no settings yet.
fn empty_site() -> Site {
    let site = Site::new("", &[]);
    fs::remove_file(site.path("bloomgate.toml")).unwrap();
    site
}

fn init(site: &Site, mta: &str, its_settings: &str, flags: &[&str]) -> Ran {
    site.write_long_ago("mta/main.cf", its_settings);
    site.run(&[&["init", "--mta", mta, "--mta-config", "mta/main.cf"], flags].concat())
}

fn init_postfix(site: &Site, main_cf: &str, chroot: &str, flags: &[&str]) -> Ran {
    site.write("mta/master.cf", format!("smtp inet n - {chroot} - - smtpd\n"));
    init(site, "postfix", &format!("compatibility_level = 3.6\n{main_cf}\n"), flags)
}

fn protected(site: &Site) -> Vec<String> {
    site.settings().protect.iter().map(ToString::to_string).collect()
}

/// The page's first block holds our settings, and `count` more the mail server's.
fn assert_follows_manual(site: &Site, mta: &str, printed: &str, count: usize) {
    let blocks = blocks_for_mta(mta);
    let (ours, theirs): (Vec<_>, Vec<_>) =
        blocks.iter().partition(|block| block.starts_with("[listen]"));
    for block in &theirs[..count] {
        let block = block.replace("/usr/bin/bloomgate", BLOOMGATE);
        assert!(printed.contains(&format!("\n\n{block}\n")), "{block}\nis not in\n{printed}");
    }
    let written = site.read("bloomgate.toml");
    assert!(
        ours.iter()
            .take(1)
            .flat_map(|block| block.lines())
            .all(|line| written.lines().any(|it| it == line))
    );
    assert_eq!(site.settings().listen.all().count(), 1);
}

#[test]
fn the_printed_lines_are_the_manuals() {
    for (mta, count) in [("exim", 6), ("opensmtpd", 1), ("sendmail", 1)] {
        let site = empty_site();
        assert_follows_manual(&site, mta, &init(&site, mta, "", &[]).ok(), count);
    }
}

#[test]
#[ignore = "needs Postfix"]
fn the_printed_lines_are_the_manuals_for_postfix() {
    let site = empty_site();
    assert_follows_manual(&site, "postfix", &init_postfix(&site, "", "y", &[]).ok(), 1);
}

#[test]
fn the_starter_set_up_blocks_and_a_dry_run_does_not() {
    for (flags, is_blocked) in
        [(&["--state=state"][..], true), (&["--state=state", "--dry-run"], false)]
    {
        let site = empty_site();
        init(&site, "exim", "", &[flags, &["--socket=unix:policy.sock"]].concat()).ok();
        site.run(&["lint"]).ok();
        assert_eq!(site.serve(&[]).policy().blocks("spammer@example.com"), is_blocked);
    }
}

#[test]
fn nothing_is_overwritten() {
    let site = empty_site();
    site.write("lists/block.txt", "mine.example\n");
    init(&site, "sendmail", "", &["--protect=one.example", "--socket=inet:127.0.0.1:7000"]).ok();
    let first = site.read("bloomgate.toml");
    let again = init(&site, "sendmail", "", &[]).ok();
    assert!(
        again.contains("needs no change") && again.contains("S=inet:7000@127.0.0.1"),
        "{again}"
    );

    let other = init(&site, "exim", "", &["--protect=two.example"]).ok();
    assert!(other.contains(r#"protect = ["one.example", "two.example"]"#), "{other}");
    assert!(other.contains(r#"policy = "inet:127.0.0.1:10040""#), "{other}");
    assert_eq!(site.read("bloomgate.toml"), first);
    assert_eq!(site.read("lists/block.txt"), "mine.example\n");
}

#[test]
fn own_domains_are_found_in_other_servers_settings() {
    for (mta, its_settings) in [
        (
            "exim",
            "domainlist local_domains = @ : a.example : \\\n  localhost\nMAIN_RELAY_TO_DOMAINS=*.b.example\n#domainlist local_domains = c.example",
        ),
        (
            "opensmtpd",
            "match from any for domain { \"a.example\", b.example } action \"local.mail\"",
        ),
        ("sendmail", "Cwlocalhost a.example\nFwFOLDER/names %[^\\#]"),
    ] {
        let site = empty_site();
        site.write("names", "# ours\nb.example\n");
        init(&site, mta, &its_settings.replace("FOLDER", site.path("").to_str().unwrap()), &[])
            .ok();
        assert_eq!(protected(&site), ["a.example", "b.example"], "{mta}");
    }
}

#[test]
#[ignore = "needs Postfix"]
fn postfixs_networks_domains_and_other_milters_are_kept() {
    let site = empty_site();
    site.write("virtual", "virtual.example anything\nsomeone@elsewhere.example root\n");
    let main_cf = format!(
        "myhostname = ours.co.uk\nmydestination = $myhostname, localhost.$mydomain, localhost\n\
         virtual_alias_maps = hash:{}\nvirtual_mailbox_domains = mysql:/etc/domains.cf\n\
         mynetworks = 127.0.0.0/8 [::ffff:127.0.0.0]/104 [::1]/128, !10.0.0.9 10.0.0.0/8\n  192.0.2.1 0.0.0.0/0\n\
         smtpd_milters = inet:localhost:8891",
        site.path("virtual").display()
    );
    let printed = init_postfix(&site, &main_cf, "y", &[]).ok();
    assert_eq!(protected(&site), ["ours.co.uk", "virtual.example"]);
    let networks: Vec<_> =
        site.settings().site.exempt.networks.iter().map(ToString::to_string).collect();
    assert_eq!(networks, ["127.0.0.0/8", "::1/128", "192.0.2.1/32"]);
    for told in [
        "inet:127.0.0.1:8892",
        ", inet:localhost:8891\n",
        "mysql:",
        "10.0.0.0/8 in",
        "0.0.0.0/0 in",
        "backup MX in 192.0.2.1/32, take",
    ] {
        assert!(printed.contains(told), "{told} is not in {printed}");
    }
}

#[test]
#[ignore = "needs Postfix"]
fn files_in_postfixs_lists_are_read_as_lists_again() {
    let site = empty_site();
    let in_site = |text: &str| text.replace("@/", site.path("").to_str().unwrap());
    site.write(
        "locals",
        in_site("# ours\na.example, b.example # not.example\n@/more hash:@/keys\n"),
    );
    site.write("more", in_site("c.example,d.example\n@/locals\nmysql:@/sql.cf\n"));
    site.write("keys", "e.example value.example\n");
    site.write("guests", "10.0.0.9\n");
    site.write("networks", "192.0.2.0/28 [2001:db8::]/64, 10.0.0.0/24\n");
    let main_cf =
        "myhostname = a.example\nmydestination = @/locals\nmynetworks = !@/guests @/networks";
    let printed = init_postfix(&site, &in_site(main_cf), "n", &[]).ok();
    let domains = ["a.example", "b.example", "c.example", "d.example", "e.example"];
    assert_eq!(protected(&site), domains);
    assert_eq!(site.settings().site.recipients.local_domains, domains);
    let relays: Vec<_> = site.settings().site.relays.iter().map(ToString::to_string).collect();
    assert_eq!(relays, ["127.0.0.0/8", "::1", "192.0.2.0/28", "2001:db8::/64"]);
    assert_says(&printed, &["sql.cf in mydestination", "10.0.0.0/24 in mynetworks"]);
}

#[test]
#[ignore = "needs Postfix"]
fn a_unix_socket_is_named_as_postfixs_chroot_sees_it() {
    let with_socket = |path: &str, chroot| {
        let flag = format!("--socket=unix:{path}");
        init_postfix(&empty_site(), "queue_directory = /srv/queue", chroot, &[&flag])
    };
    assert!(with_socket("/srv/queue/bg/milter", "y").ok().contains(" unix:bg/milter"));
    assert!(with_socket("/srv/milter", "n").ok().contains(" unix:/srv/milter"));
    assert!(with_socket("/srv/milter", "y").stderr.contains("use unix:/srv/queue/bloomgate/"));
}

#[test]
#[ignore = "needs Postfix"]
fn present_settings_move_off_a_port_that_another_milter_holds() {
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = other.local_addr().unwrap().port();
    let site = Site::new(&format!("[listen]\nmilter = 'inet:127.0.0.1:{port}'"), &[]);
    let main_cf = format!("smtpd_milters = inet:localhost:{port}");
    let init = || init_postfix(&site, &main_cf, "n", &[]).ok();
    assert!(init().contains("milter = \"inet:127.0.0.1:8891\""));
    drop(other);
    assert!(!init().contains("under [listen]"));
}

#[test]
#[ignore = "needs Postfix"]
fn the_delimiter_the_aliases_and_the_relays_are_copied_and_compared() {
    let site = empty_site();
    site.write("virtual", "shop@a.example ann\n");
    site.write("aliases", "ann: bob\n");
    site.write("mailname", "a.example\n");
    site.write("vmailbox", "bob-jr@b.example jr/\n");
    let main_cf = "virtual_mailbox_maps = hash:@/vmailbox, pgsql:@/boxes.cf\n\
        recipient_delimiter = +-\nmynetworks = 127.0.0.0/8 [::1]/128 192.0.2.0/24\n\
        virtual_alias_maps = proxy:hash:@/virtual, mysql:@/sql.cf, lmdb:@/gone\n\
        alias_maps = hash:@/aliases\nmydestination = a.example localhost\nmyorigin = @/mailname"
        .replace("@/", site.path("").to_str().unwrap());
    let printed =
        init_postfix(&site, &main_cf, "n", &["--state=state", "--socket=unix:m.sock"]).ok();
    assert_says(&printed, &["sql.cf in virtual_alias_maps", "gone in virtual_alias_maps"]);
    assert_says(&printed, &["boxes.cf in virtual_mailbox_maps", "copy in `mailboxes`"]);
    assert_eq!(site.settings().mailboxes[0].source.path(), Some(&*site.path("vmailbox")));
    let relays: Vec<_> = site.settings().site.relays.iter().map(ToString::to_string).collect();
    assert_eq!(relays, ["127.0.0.0/8", "::1", "192.0.2.0/24"]);
    site.write("lists/block.txt", "x.example recipient=bob@a.example\n");
    let daemon = site.serve(&[]);
    let explained = daemon.run(&["explain", "a@x.example", "--recipient=shop-1@a.example"]);
    assert!(explained.stdout.starts_with("block"), "{explained:?}");

    let doctor = || daemon.run(&["doctor", "--mta=postfix", "--mta-config=mta/main.cf"]).stdout;
    let same = doctor();
    assert_says(&same, &["cannot use mysql:", "cannot use pgsql:"]);
    assert!(
        !["delimiter", "lacks", "origin", "relays"].iter().any(|it| same.contains(it)),
        "{same}"
    );
    site.write("more", "");
    let more = site.path("more").display().to_string();
    let changed = format!(
        "recipient_delimiter = +\nmynetworks = 198.51.100.0/24\nalias_maps = hash:{more}\n"
    );
    site.write_long_ago("mta/main.cf", site.read("mta/main.cf") + &changed);
    assert_says(
        &doctor(),
        &["delimiter = \"+\"", &format!("aliases in {more}"), "198.51.100.0/24"],
    );

    fs::set_permissions(&more, fs::Permissions::from_mode(0o600)).unwrap();
    std::os::unix::fs::chown(site.path("state"), Some(65534), None).unwrap();
    assert_says(&doctor(), &["user nobody from reading it"]);
}
