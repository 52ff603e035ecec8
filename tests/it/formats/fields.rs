//! Lines about clients, HELO names, display names, subjects, headers and links.

use bloomgate::entry::Field::{self, Client, Helo, Link, Name, Sender, Subject};
use bloomgate::list::{Concern, Format, ReadOptions, parse_entries};

use super::{Read, assert_refused, read, read_as, try_read};

#[track_caller]
fn read_in(fields: &[Field], content: &str) -> Read {
    let options = ReadOptions { fields: fields.iter().copied().collect(), ..Default::default() };
    try_read("list", content, &options).unwrap()
}

#[test]
fn a_line_names_its_field_in_a_file_and_when_typed() {
    for (line, entry) in [
        ("192.0.2.7", "192.0.2.7"),
        ("client:192.0.2.0/24 OK", "192.0.2.0/24 OK"),
        ("[2001:DB8::]/32", "2001:db8::/32"),
        ("fd00::1 REJECT", "fd00::1 REJECT"),
        ("2001:db8::", "2001:db8::"),
        ("::ffff:192.0.2.7", "192.0.2.7"),
        ("192.0.2.10-192.0.2.40", "192.0.2.10-192.0.2.40"),
        ("192.0.2.10 - 192.0.2.40", "192.0.2.10-192.0.2.40"),
        ("192.0.2.10 - 192.0.2.40 REJECT", "192.0.2.10-192.0.2.40 REJECT"),
        ("192.0.2.0/255.255.255.0", "192.0.2.0/24"),
        ("192.0.*.*", "192.0.0.0/16"),
        ("192.0.2[.]7", "192.0.2.7"),
        ("192.0.2.0/24 ; SBL1", "192.0.2.0/24"),
        ("192.0.2.0/24;SBL1", "192.0.2.0/24"),
        ("192.0.2.7 mail.example.net", "192.0.2.7"),
        ("client:192.0.2", "192.0.2.0/24"),
        ("client:Dyn.Example.net", "client:dyn.example.net"),
        ("client:*.pool.*", "client:*.pool.*"),
        ("client:dsl*.example.net", "client:dsl*.example.net"),
        ("client:*-192-0-2.*", "client:*-192-0-2.*"),
        ("client:/^a #b/ TAG", "client:/^a #b/ TAG"),
        ("!client:mx.example.net", "client:mx.example.net DUNNO"),
        ("helo:localhost", "helo:localhost"),
        ("helo:*.lan", "helo:.lan"),
        ("helo:[IPv6:2001:db8::1]", "helo:2001:db8::1"),
        (
            "name:\"Jane Doe\" recipient=ann@x.test TAG",
            "name:\"Jane Doe\" recipient=ann@x.test TAG",
        ),
        ("subject:\"order #1 \\\"now\\\"\" # why", "subject:\"order #1 \\\"now\\\"\""),
        ("subject:casino REJECT", "subject:\"casino\" REJECT"),
        ("header:/^List-Id:.*news/", "header:/^List-Id:.*news/"),
        // Version 0.2.0 would read a sender out of the plain spelling.
        ("header:/<a@x.test> OK a/", "header:/<a@x.test\\x3e OK a/"),
        ("header:/<a@x.test\\x3e OK a/", "header:/<a@x.test\\x3e OK a/"),
        ("name:\"<a@x.test> # a\"", "name:\"<a@x.test>\\ # a\""),
        ("192.0.2.7 REJECT ask <a@x.test>", "192.0.2.7 REJECT \"ask <a@x.test>\""),
        ("link:https://example.net/", "link:example.net"),
        ("link:192.0.2.7", "link:192.0.2.7"),
        ("link:mailto:drop@example.net", "link:drop@example.net"),
        ("sender:a@example.net OK", "a@example.net OK"),
        ("* client=192.0.2.0/24", "* client=192.0.2.0/24"),
    ] {
        read("list", line).assert_clean(&[entry]);
        assert_eq!(parse_entries(line).unwrap()[0].to_string(), entry);
    }
}

#[test]
fn what_a_field_cannot_hold_is_reported() {
    for (line, cause) in [
        ("client:a@example.net", "field client"),
        ("client:*", "names a host"),
        ("sender:192.0.2.7", "field sender"),
        ("subject:act now", "double quotes"),
        ("subject:\"act now", "double quotes"),
        ("name:“Jane Doe”", "double quotes"),
        ("name:\"\"", "double quotes"),
        ("Subject: act now", "lower case"),
        ("name: Jane <jane@example.net>", "no blank"),
        ("header:List-Id", "is a regex"),
        ("link:example.net/offer", "one page"),
    ] {
        read("list", line).assert(&[], &[(1, cause)]);
    }
}

#[test]
fn a_mistyped_ip_address_is_never_a_domain_or_a_glob() {
    let lines = "192.0.2.256|192.0.2.7a|192.0.2.O|192.0.2.lO|192.0.2.x|192.0.2.xxx|192.0.x.x|192.0.2.1-9|\
        192.0.2.1*|192.*.2.7|192.0.2.?|*.0.2.*|192.0.2.0/33|192.0.2.007|192.0.2.7.8|192,0,2,7|\
        192.0.2.9-192.0.2.1|2001:db8::g|2001:db8::*|192.0.2.0 255.255.255.0|192.0.2.0 /24|192.0.2. 7|\
        192.0.2 .7|l92.0.2.*";
    for line in lines.split('|') {
        read("list", line).assert(&[], &[(1, "")]);
        read_in(&[Client], line).assert(&[], &[(1, "")]);
        assert_eq!(read("access", format!("{line} REJECT")).texts(), [""; 0], "{line}");
    }
    read("list", "192.0.2").assert(&[], &[(1, "IP address")]);
    let domains = ["163.com", "1.2.3.example.net", "0.0.0.de", "1.xn--p1ai", "*@163.*"];
    read("list", domains.join("\n")).assert_clean(&domains);
}

#[test]
fn a_line_counts_for_each_field_of_its_list_that_it_can_be() {
    let lines = "x.test\na@x.test\n192.0.2.7\nhelo:y.test\n";
    let both = ["x.test", "link:x.test", "a@x.test", "link:a@x.test"];
    let others = ["192.0.2.7", "link:192.0.2.7", "helo:y.test"];
    read_in(&[Sender, Link], lines).assert_clean(&[&both[..], &others].concat());
    let hosts = ["client:x.test", "192.0.2.7", "helo:y.test"];
    read_in(&[Client], lines).assert(&hosts, &[(2, "field client")]);
    read_in(&[Helo], "192.0.2.7\nylmf-pc\n").assert_clean(&["helo:192.0.2.7", "helo:ylmf-pc"]);
    read_in(&[Sender], "192.0.2.7").assert_clean(&["192.0.2.7"]);
    read_in(&[Sender, Link], "a*.test").assert_clean(&["*@a*.test", "link:a*.test"]);
}

#[test]
fn a_line_of_a_list_of_subjects_is_its_text() {
    let lines =
        "act now\nInvoice #7, paid; thanks\nwin # since May\n\"a b\" TAG\n/^re:/\nbuy REJECT\n";
    let entries = [
        "subject:\"act now\"",
        "subject:\"Invoice #7, paid; thanks\"",
        "subject:\"win\"",
        "subject:\"a b\" TAG",
        "subject:/^re:/",
        "subject:\"buy REJECT\"",
    ];
    let read = read_in(&[Subject], lines);
    read.assert_clean(&entries);
    assert_eq!(read.notices, [(6, Concern::ActionInText)]);
    let names = ["name:\"Doe, Jane\"", "name:\"Roe, Ann\"", "name:\"Email\""];
    read_in(&[Name], "Doe, Jane\nRoe, Ann\nEmail\n").assert_clean(&names);
}

#[test]
fn a_customary_file_name_chooses_the_field() {
    for name in
        ["client_access", "/etc/postfix/client_checks.hash", "check_client_access.gz", "a.cidr"]
    {
        read(name, "x.test REJECT").assert_clean(&["client:x.test REJECT"]);
    }
    let helo = ["helo:localhost REJECT", "helo:192.0.2.1 REJECT"];
    read("helo_checks", "localhost REJECT\n[192.0.2.1] REJECT").assert_clean(&helo);
    read("clients.txt", "x.test").assert_clean(&["x.test"]);
    for name in ["body_checks", "mime_header_checks.pcre"] {
        assert_refused(name, "/a/ REJECT", "body text or attachments");
    }
    assert_refused("recipient_access", "a@x.test REJECT", "recipients");
    assert_refused("sender_mx_access.cidr", "127.0.0.0/8 REJECT", "name servers");
}

#[test]
fn access_tables_cut_addresses_short() {
    let table = "192.0.2 REJECT\n10 OK\n2001:db8:1 REJECT\nunknown 450 no name\n127.0.0.1 OK\n7\n";
    let entries = [
        "192.0.2.0/24 REJECT",
        "10.0.0.0/8 OK",
        "2001:db8:1::/48 REJECT",
        "client:unknown 450 no name",
        "127.0.0.1 OK",
    ];
    read("client_access", table).assert(&entries, &[(6, "IP address")]);
    let sendmail = "Connect:192.0.2 REJECT\nConnect:IPv6:2001:db8:1 ERROR:550 no\n\
        Connect:[192.0.2.9] OK\nconnect:localhost RELAY\n198.51 DISCARD\nGreetPause:10 0\n";
    let entries = [
        "192.0.2.0/24 REJECT",
        "2001:db8:1::/48 550 no",
        "192.0.2.9 OK",
        "client:localhost OK",
        "198.51.0.0/16 DISCARD",
    ];
    read("access", sendmail).assert_clean(&entries);
}

#[test]
fn a_cidr_table_keeps_the_meaning_of_its_order() {
    let table = "192.0.2.7 permit\n192.0.2.0/24 reject\n192.0.2.8 permit\n192.0.2.7/32 reject\n\
        10.0.0.0/8 reject\n10.1.0.0/16 reject\n";
    let entries = ["192.0.2.7 OK", "192.0.2.0/24 REJECT", "10.0.0.0/8 REJECT"];
    for name in ["postscreen_access", "table.cidr"] {
        read(name, table).assert(&entries, &[(3, "never reaches"), (4, "never reaches")]);
    }
    let hash = read("client_access", "192.0.2 REJECT\n192.0.2.8 OK\n10.0.0.0/8 OK\n");
    hash.assert_clean(&["192.0.2.0/24 REJECT", "192.0.2.8 OK", "10.0.0.0/8 OK"]);
    let own = read("list", "192.0.2.0/24 REJECT\n192.0.2.8 OK\n");
    own.assert_clean(&["192.0.2.0/24 REJECT", "192.0.2.8 OK"]);
    assert_eq!(own.notices, [(2, Concern::NetworkOrder)]);

    let long =
        format!("10.0.0.0/8 REJECT\n{}10.0.0.1 OK\n", "# filler\n192.0.2.1\n".repeat(99_999));
    assert_eq!(read("a.cidr", long).problems[0].0, 200_000);
}

#[test]
fn what_a_cidr_table_cannot_keep_blocks_no_more_than_before() {
    let table = "if 10.0.0.0/8\n10.1.0.0/16 OK\n0.0.0.0/0 REJECT\nendif\n!192.0.2.0/24 REJECT\n\
        10.0.0.0/9 REJECT\n!198.51.100.0/24 OK\n203.0.113.0/24 REJECT\n";
    let problems =
        [(1, "if"), (2, "if"), (3, "if"), (5, "negated"), (7, "negated"), (8, "exception")];
    read("a.cidr", table).assert(&["10.1.0.0/16 DUNNO", "10.0.0.0/9 REJECT"], &problems);
}

#[test]
fn rbldnsd_abbreviates_networks() {
    let zone = "$TTL 60\n:127.0.0.2:Listed $\n10.0.1\n10/24\n10.16-31 why\n10.16-10.31 :3:why\n\
        10.16/12 ; why\n!10.16.0.1\n10.0.0.5-9\n2001:db8:c000/36\n2001:db8:1:2 :4:x\n::1 # x\n";
    let entries = [
        "10.0.1.0/24",
        "10.0.0.0/24",
        "10.16.0.0/12",
        "10.16.0.0/12",
        "10.16.0.0/12",
        "10.16.0.1 DUNNO",
        "10.0.0.5-10.0.0.9",
        "2001:db8:c000::/36",
        "2001:db8:1:2::/64",
        "::1",
    ];
    read("zone", zone).assert_clean(&entries);
    read_as(Format::Ip4set, "10.1 OK\n10.300\n").assert(&["10.1.0.0/16"], &[(2, "IP address")]);
}

#[test]
fn published_networks_load_without_a_finding() {
    let drop = "; A list, 2026\n; Expires: soon\n192.0.2.0/24 ; SBL1\n198.51.100.0/24 ; SBL2\n";
    let read = read("drop.txt", drop);
    read.assert_clean(&["192.0.2.0/24", "198.51.100.0/24"]);
    assert_eq!(read.notices, []);
    let map = "192.0.2.1 SYMBOL:2\n[2001:db8::]/64\n";
    read_as(Format::Rspamd, map).assert_clean(&["192.0.2.1", "2001:db8::/64"]);
}
