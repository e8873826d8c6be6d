//! The templates. Every value that they print is escaped, so no value can become markup (LEGATE-SEC-021).

use jiff::Timestamp;
use legate_policy::Inert;
use minijinja::{Environment, HtmlEscape, UndefinedBehavior, Value};

use super::wording;

macro_rules! sources {
    ($($name:literal)*) => { [$((concat!($name, ".html"), include_str!(concat!("templates/", $name, ".html")))),*] };
}

pub(super) fn templates() -> Result<Environment<'static>, minijinja::Error> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.set_formatter(|output, state, value| match value {
        _ if value.is_none() => Ok(()),
        _ if value.is_safe() => minijinja::escape_formatter(output, state, value),
        _ => minijinja::escape_formatter(output, state, &Value::from(inert(&value.to_string()))),
    });
    templates.add_filter("url", |text: &str| {
        url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
    });
    templates.add_filter("prose", |text: Option<&str>| prose(text.unwrap_or_default()));
    templates.add_filter("message", |text: Option<&str>| prose(&wording::for_page(text.unwrap_or_default())));
    templates.add_filter("grouped", grouped);
    templates.add_filter("bytes", bytes);
    templates.add_filter("relative", |time: &str| {
        time.parse().map_or(time.into(), |time| relative(time, Timestamp::now()))
    });
    templates.add_filter("clock", |time: &str| format!("{time:.19}").replace('T', " "));
    for (name, source) in sources!(
        "frame" "parts" "error" "commit" "overview" "reach" "allowlist" "rule" "connections" "connection" "unloaded" "tools"
        "devices" "pin" "fleet" "remove_device" "import" "new_connection" "edit_connection" "traffic" "writes" "write" "audit"
    ) {
        templates.add_template(name, source)?;
    }
    Ok(templates)
}

/// Escapes the characters that could hide or reorder nearby text. Newlines and tabs are not escaped.
fn inert(text: &str) -> String {
    let piece = |piece: &str| match piece.strip_suffix(['\n', '\t']) {
        Some(start) => format!("{}{}", Inert(start), &piece[start.len()..]),
        None => Inert(piece).to_string(),
    };
    text.split_inclusive(['\n', '\t']).map(piece).collect()
}

/// Escapes `text`, and shows each part that is between backticks as code.
fn prose(text: &str) -> Value {
    let text = inert(text);
    // An odd backtick comes from quoted text, and must not shift the others.
    let parts =
        if text.matches('`').count().is_multiple_of(2) { text.split('`').collect() } else { vec![&*text] };
    let markup = parts.iter().enumerate().map(|(index, part)| match index % 2 {
        0 => HtmlEscape(part).to_string(),
        _ => format!("<code>{}</code>", HtmlEscape(part)),
    });
    Value::from_safe_string(markup.collect())
}

fn bytes(count: u64) -> String {
    let step = (count.max(1).ilog2() / 10).min(4);
    match ["bytes", "KiB", "MiB", "GiB", "TiB"].get(step as usize) {
        Some(unit) if step > 0 => format!("{:.1} {unit}", count as f64 / (1_u64 << (10 * step)) as f64),
        _ => format!("{count} bytes"),
    }
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

fn relative(time: Timestamp, now: Timestamp) -> String {
    let seconds = now.as_second() - time.as_second();
    let span = match seconds.abs() {
        ..60 if seconds >= 0 => return "just now".into(),
        ..60 => "under a minute".into(),
        span @ ..3600 => format!("{} min", span / 60),
        span @ ..172_800 => format!("{} h", span / 3600),
        span @ ..5_184_000 => format!("{} days", span / 86_400),
        _ => return time.strftime("on %Y-%m-%d").to_string(),
    };
    if seconds < 0 { format!("in {span}") } else { format!("{span} ago") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_never_markup_and_never_reorders_its_line() {
        let value = minijinja::context! { text => "<b a=\"'\">\u{202e}\u{e0068}\r\n\tx" };
        let html = templates().unwrap().render_named_str("any.html", "{{ text }}", value).unwrap();
        assert_eq!(html, "&lt;b a=&quot;&#x27;&quot;&gt;\\u{202e}\\u{e0068}\\r\n\tx");
    }

    #[test]
    fn backticks_mark_code_and_nothing_else_becomes_markup() {
        assert_eq!(prose("<i> `<a>\u{202e}`").to_string(), "&lt;i&gt; <code>&lt;a&gt;\\u{202e}</code>");
        assert_eq!(prose("`a` b`").to_string(), "`a` b`");
    }

    #[test]
    fn numbers_and_times_read_easily() {
        assert_eq!([7, 1000, 1_020_003].map(grouped), ["7", "1,000", "1,020,003"]);
        assert_eq!([0, 1023, 1536, 5 << 30].map(bytes), ["0 bytes", "1023 bytes", "1.5 KiB", "5.0 GiB"]);
        let at = |second| Timestamp::from_second(second).unwrap();
        let told = [5, -5, 120, -7200, 259_200].map(|now| relative(at(0), at(now)));
        assert_eq!(told, ["just now", "in under a minute", "2 min ago", "in 2 h", "3 days ago"]);
    }
}
