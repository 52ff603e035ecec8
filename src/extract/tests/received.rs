use crate::extract::edge_hop;

/// The address, confirmed name, other name, HELO name and whether the client logged in.
fn edge(lines: &[&str]) -> Option<String> {
    let is_relay = |address: std::net::IpAddr| address.to_string() == "10.0.0.2";
    let hop = edge_hop(lines.iter().map(|line| line.as_bytes()), is_relay)?;
    let names = [hop.name, hop.reverse_name, hop.helo].map(|name| name.unwrap_or("-".into()));
    Some(format!("{} {} {}", hop.address, names.join(" "), hop.is_authenticated))
}

#[test]
fn each_mail_servers_line_is_read() {
    for (line, hop) in [
        ("from h [192.0.2.1] by mx [10.0.0.9] with SMTP", "192.0.2.1 - - h false"),
        (
            "from h (n.example [192.0.2.1])\r\n\tby mx (Postfix) with ESMTP id 1",
            "192.0.2.1 n.example - h false",
        ),
        (
            "from h (unknown [IPv6:2001:db8::1]) (using TLSv1.3 with cipher X (256/256 bits)) \
             (Authenticated sender: ann) by mx (Postfix) with ESMTPSA id 1 for <a@example.org>; 1 Jan",
            "2001:db8::1 - - h true",
        ),
        (
            "from n.example ([192.0.2.1]:4711 helo=h) by mx with esmtps (Exim 4.96)",
            "192.0.2.1 n.example - h false",
        ),
        (
            "from n.example ([192.0.2.1]) by mx with esmtpa (Exim 4.96)",
            "192.0.2.1 n.example - n.example true",
        ),
        (
            "from [192.0.2.1] (port=4711 helo=h) by mx with esmtp (Exim 4.96)",
            "192.0.2.1 - - h false",
        ),
        (
            "from h (root@n.example [192.0.2.1] (may\r\n be forged)) by mx (8.17.1/8.17.1) with ESMTP",
            "192.0.2.1 - n.example h false",
        ),
        (
            "from h ([192.0.2.1]) (authenticated bits=0) by mx (8.17.1/8.17.1) with ESMTP",
            "192.0.2.1 - - h true",
        ),
        (
            "from h (n.example [192.0.2.1]) by mx (OpenSMTPD) with ESMTPS id 1",
            "192.0.2.1 - n.example h false",
        ),
        (
            "from h (<unknown> [192.0.2.1]) by mx (OpenSMTPD) with ESMTP id 1",
            "192.0.2.1 - - h false",
        ),
        (
            "from n.example (HELO h) (u@192.0.2.1) by mx with SMTP; 1 Jan",
            "192.0.2.1 - n.example h false",
        ),
        (
            "from h (192.0.2.1) by mx (10.0.0.9) with Microsoft SMTP Server id 15",
            "192.0.2.1 - - h false",
        ),
        (
            "from h (n.example. [192.0.2.1]) by mx.google.com with ESMTPS id 1",
            "192.0.2.1 n.example - h false",
        ),
        ("from h (unknown [::ffff:192.0.2.1]:4711) by mx with ESMTP", "192.0.2.1 - - h false"),
    ] {
        assert_eq!(edge(&[line]).as_deref(), Some(hop), "{line}");
    }
}

#[test]
fn nothing_that_the_client_writes_passes_for_its_address() {
    for line in [
        "from [127.0.0.1] (unknown [192.0.2.1]) by mx (Postfix) with ESMTP",
        "from by (unknown [192.0.2.1]) by mx (Postfix) with ESMTP",
        "from x (a [10.0.0.2]) by y with LMTP (unknown [192.0.2.1]) by mx with ESMTP",
        "from x (helo=[10.0.0.2]) (unknown [192.0.2.1]) by mx with ESMTP",
        "from h (unknown [192.0.2.1]) by mx with ESMTP id 1 for <\"a (b [10.0.0.2]) by c\"@example.org>",
        "from [192.0.2.1] (helo=[10.0.0.2]) by mx with esmtp (Exim 4.96)",
        "from [192.0.2.1] (helo=h) by mx with esmtp (Exim 4.96) (envelope-from <\"a) by b with local (\"@c>) id 1",
        "from unknown (HELO [10.0.0.2]) (192.0.2.1) by mx with SMTP",
        "from 10.0.0.2 (192.0.2.1) by mx (10.0.0.2) with Microsoft SMTP Server",
    ] {
        let hop = edge(&[line, "from forged (forged [198.51.100.9]) by mx with ESMTP"]);
        assert!(hop.as_ref().is_some_and(|hop| hop.starts_with("192.0.2.1 ")), "{line}: {hop:?}");
    }
}

#[test]
fn the_sites_own_hops_are_passed_but_no_unreadable_one() {
    let own = [
        "from pop.example.org [203.0.113.3] by localhost with POP3 (fetchmail-6.4)",
        "from mx ([203.0.113.2]) by imap with LMTP id 1 (envelope-from <a@example.org>) for <b@example.org>",
        "by mx (Postfix, from userid 109) id 1; 1 Jan",
        "(qmail 4711 invoked by uid 89); 1 Jan",
        "from localhost (ann@localhost) by mx (8.17.1/8.17.1) with ESMTP id 1",
        "from mail by mx with spam-scanned (Exim 4.96)",
        "from localhost by mx with SpamAssassin (version 4.0.0)",
        "from mx ([127.0.0.1]) by localhost (mx [127.0.0.1]) (amavisd-new, port 10024) with ESMTP",
        "from backup (backup [10.0.0.2]) by mx (Postfix) with ESMTP",
    ];
    let outside = "from h (unknown [192.0.2.1]) by backup (Postfix) with ESMTP";
    assert_eq!(edge(&own), None);
    assert_eq!(edge(&[&own[..], &[outside]].concat()).unwrap(), "192.0.2.1 - - h false");
    assert_eq!(edge(&["from [10.0.0.2] by mx with ESMTP", outside]), None);
}
