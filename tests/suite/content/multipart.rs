//! Tests which parts of a multipart body are inspected (LEGATE-SEC-004).

use super::{MULTIPART, OVERRIDE, assert_outcomes, field, part, post_as};

#[tokio::test]
async fn an_upload_is_not_judged_by_the_headers_inside_its_file() {
    let files = [
        "r.headers[\"Content-Disposition\"] = \"attachment\"\nname = (a+b)\n",
        "Content-Disposition: inline\r\nContent-Type: image/png; name=\"=?UTF-8?B?w6Q=?=\"\r\n\r\nabc",
        "<!-- Content-Disposition -->\n<input name=\"_method\" value=\"put\">\n",
        "<meta charset=\"shift_jis\">",
        "Content-Transfer-Encoding: base64\r\n\r\nabc",
        "--c\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nPUT\r\n--c--\r\n",
    ];
    let mut jobs = Vec::new();
    for boundary in ["b", "----WebKitFormBoundary7MA4YWxk", "\"----=_Part_0_1.2\"; charset=UTF-8"] {
        let media_type = format!("multipart/form-data; boundary={boundary}");
        let delimiter = format!("--{}", boundary.split('"').nth(1).unwrap_or(boundary));
        for (name, file) in ["file", "document"].into_iter().flat_map(|name| files.map(|file| (name, file))) {
            let title = field("name=\"title\"", "").replace("--b--\r\n", "");
            let body = title + &field(&format!("name=\"{name}\"; filename=\"a\""), file);
            jobs.push(post_as("/search", &media_type, body.replace("--b", &delimiter)));
        }
    }
    assert_outcomes(jobs, "200").await;
}

#[tokio::test]
async fn a_part_that_only_some_servers_would_find_is_read() {
    let hidden = "Content-Disposition: form-data; name=_method\r\n\r\nDELETE";
    let after = |delimiter: &str| field("name=file", &format!("a{delimiter}{hidden}"));
    let mut jobs = Vec::new();
    for delimiter in ["\r\n--b\r\n", "\n--b\n", "--b\r\n", "\r\n--b \r\n", "\r\n--B\r\n", "\r\n--b--\r\n"] {
        jobs.push(post_as("/search", MULTIPART, after(delimiter)));
    }
    for parameters in [
        "boundary=b; boundary=c",
        "xboundary=c; boundary=b",
        "boundary=b; BOUNDARY=c",
        "boundary=b; boundary*=utf-8''c",
        "boundaryx=c; boundary=b",
        "boundary=b, multipart/form-data; boundary=c",
    ] {
        jobs.push(post_as("/search", &format!("multipart/form-data; {parameters}"), after("\r\n--c\r\n")));
    }
    let nested = part("Content-Type: multipart/mixed; boundary=c", &format!("--c\r\n{hidden}\r\n--c--"));
    let file = field("name=file", "a");
    for body in [nested, format!("{hidden}\r\n{file}"), format!("{file}{hidden}"), part("", hidden)] {
        jobs.push(post_as("/search", MULTIPART, body));
    }
    assert_outcomes(jobs, OVERRIDE).await;
}
