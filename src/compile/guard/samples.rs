//! Values from everyday mail. A pattern that matches one of them would block legitimate mail.

use crate::entry::Field;

/// Labels that stand for anybody's domain under a public suffix.
pub const LABELS: [&str; 2] = ["hartwell", "b2-joinery"];

const USERS: &[&str] = &[
    "anna@",
    "bob.miller@",
    "chen_wei@",
    "j.smith@",
    "kofi-mensah@",
    "maria1985@",
    "rq7@",
    "tgarcia@",
    "yusuf.ozdemir42@",
    "info@",
    "noreply@",
    "postmaster@",
];

/// Host names in the shapes that large senders give their servers.
const SERVERS: &str = "\
mail-wr1-f54.google.com
mail-db8eur05on2101.outbound.protection.outlook.com
sonic312-21.consmr.mail.ne1.yahoo.com
a8-52.smtp-out.amazonses.com
o1.ptr1234.outbound-mail.sendgrid.net
mout.gmx.net
mx0a-00123456.pphosted.com
mail.hartwell.co.uk
smtp.b2-joinery.de";

const NAMES: &str = "\
Anna Berg
Bob Miller
Miller, Bob
Dr. Maria García-López
Yusuf Özdemir
Kofi
chen wei
Иван Петров
王伟
Hartwell & Sons Ltd.
Anna Berg via Team
anna@hartwell.com
Support
Customer Service
Sales
Info
Admin
Accounts
Newsletter
noreply
Postmaster
Mail Delivery System
Mail Delivery Subsystem
Amazon
Apple
Facebook
GitHub
Google
LinkedIn
Microsoft
PayPal";

const SUBJECTS: &str = "\
Hello
Hi there
Re: Meeting on Tuesday at 10:30
RE: Quick question about the project
Fwd: Photos from the weekend
FW: Updated report for your review
AW: Termin nächste Woche
Réunion de lundi
Встреча в пятницу
会议通知
Thank you!
A new offer and how we go on with it in 2025
Can you call me today?
Invoice 2041 for March
Payment received
Your order #58213 has shipped
Your receipt from Hartwell & Sons
Reset your password
Your verification code is 493027
Please confirm your email address
Welcome to your new account
Security alert
Reminder: appointment tomorrow
Invitation: Weekly team update
Automatic reply: Out of office
Undelivered Mail Returned to Sender
Delivery Status Notification (Failure)
[announce] Newsletter, June edition";

const HEADERS: &str = "\
Received: from mail.hartwell.com (mail.hartwell.com [203.0.113.25]) by mx.b2-joinery.net (Postfix) with ESMTPS id 4XyZ1k2Lm3z9sT; Tue, 4 Mar 2025 10:30:07 +0100 (CET)
Received: from mail-wr1-f54.google.com by mx.hartwell.com with ESMTPS
Received: from mail-db8eur05on2101.outbound.protection.outlook.com by mx.hartwell.com with ESMTPS
Received-SPF: pass
Authentication-Results: mx.hartwell.com; dkim=pass; spf=pass; dmarc=pass
ARC-Seal: i=1; a=rsa-sha256; cv=none; d=google.com
DKIM-Signature: v=1; a=rsa-sha256; c=relaxed/relaxed; d=gmail.com; s=20230601
Date: Tue, 4 Mar 2025 10:30:05 +0100
Message-ID: <CAF3x9k2Lm7Qw@mail.gmail.com>
In-Reply-To: <20250304093005.4711@hartwell.com>
References: <20250304093005.4711@hartwell.com>
Return-Path: <anna@hartwell.com>
Sender: anna@hartwell.com
Reply-To: Anna Berg <anna@hartwell.com>
Cc: bob.miller@hartwell.com
Subject: =?UTF-8?Q?R=C3=A9union?=
Subject: =?utf-8?B?UsOpdW5pb24=?=
MIME-Version: 1.0
Content-Type: text/plain; charset=UTF-8
Content-Type: text/html; charset=\"utf-8\"
Content-Type: multipart/alternative; boundary=\"000000000000a1b2c3\"
Content-Type: multipart/mixed; boundary=\"----=_Part_17\"
Content-Transfer-Encoding: 7bit
Content-Transfer-Encoding: 8bit
Content-Transfer-Encoding: quoted-printable
Content-Transfer-Encoding: base64
Content-Language: en-US
Thread-Topic: Meeting
User-Agent: Mozilla Thunderbird
X-Mailer: Microsoft Outlook 16.0
X-Mailer: Apple Mail (2.3774.600.62)
X-Priority: 3
Auto-Submitted: auto-replied
Precedence: bulk
List-Id: Announcements <announce.hartwell.com>
List-Unsubscribe: <https://www.hartwell.com/unsubscribe>";

/// The samples of a field that do not depend on a protected domain.
pub fn fixed(field: Field) -> impl Iterator<Item = String> {
    let texts: &[(&str, &str)] = match field {
        Field::Sender | Field::Link => &[],
        Field::Client => &[("", SERVERS), ("", "209.85.221.54")],
        Field::Helo => &[("", SERVERS)],
        Field::Name => &[("", NAMES)],
        Field::Subject => &[("", SUBJECTS)],
        Field::Header => &[("", HEADERS), ("Subject: ", SUBJECTS)],
    };
    texts.iter().flat_map(|(start, lines)| lines.lines().map(move |line| [start, line].concat()))
}

/// The samples of a field that are made from a domain, such as its mailboxes and host names.
pub fn at(field: Field, domain: &str) -> impl Iterator<Item = String> {
    let starts: &[&str] = match field {
        Field::Sender => USERS,
        Field::Client | Field::Helo => &["mail.", "mx1.", "smtp-out2."],
        Field::Link => &["www.", "anna@", "info@"],
        Field::Header => &["From: anna@", "From: Bob Miller <bob.miller@", "To: info@"],
        Field::Name | Field::Subject => &[],
    };
    starts
        .iter()
        .map(move |&start| [start, domain, if start.contains('<') { ">" } else { "" }].concat())
}
