//! Text from bytes as an editor saved them, and back again.

use super::Fault;

const BOM: &str = "\u{feff}";

/// How a file was saved, so that an edit can save it the same way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Encoding {
    utf16: Option<ByteOrder>,
    bom: bool,
    /// Every line ends in a carriage return alone.
    old_mac: bool,
}

#[derive(Clone, Copy, Debug)]
enum ByteOrder {
    Little,
    Big,
}

impl Encoding {
    /// Reads UTF-8 or UTF-16, with or without a byte-order mark. Lines end in LF or CRLF afterwards.
    pub fn decode(bytes: &[u8]) -> Result<(String, Self), Fault> {
        let utf16 = match bytes {
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
                return Err(Fault::at(1, "the file is UTF-32; save it as UTF-8"));
            }
            [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => Some(ByteOrder::Little),
            [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => Some(ByteOrder::Big),
            _ => None,
        };
        let text = utf16.map_or_else(|| decode_utf8(bytes), |order| decode_utf16(bytes, order))?;
        let encoding = Self { utf16, bom: text.starts_with(BOM), old_mac: is_old_mac(&text) };
        let text = text.strip_prefix(BOM).map(str::to_owned).unwrap_or(text);
        Ok((if encoding.old_mac { text.replace('\r', "\n") } else { text }, encoding))
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        let text = self.with_bom(text);
        let text = if self.old_mac { text.replace('\n', "\r") } else { text };
        match self.utf16 {
            None => text.into_bytes(),
            Some(ByteOrder::Little) => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Some(ByteOrder::Big) => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    pub fn with_bom(self, text: &str) -> String {
        format!("{}{text}", if self.bom { BOM } else { "" })
    }
}

fn is_old_mac(text: &str) -> bool {
    !text.contains('\n') && text.contains('\r')
}

fn decode_utf8(bytes: &[u8]) -> Result<String, Fault> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = bytes.iter().take(error.valid_up_to()).filter(|&&byte| byte == b'\n').count() + 1;
        Fault::at(line, "this line is not UTF-8; save the file as UTF-8")
    })
}

fn decode_utf16(bytes: &[u8], order: ByteOrder) -> Result<String, Fault> {
    let unit = match order {
        ByteOrder::Little => u16::from_le_bytes,
        ByteOrder::Big => u16::from_be_bytes,
    };
    let (pairs, odd_byte) = bytes.as_chunks::<2>();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    String::from_utf16(&units)
        .ok()
        .filter(|_| odd_byte.is_empty())
        .ok_or_else(|| Fault::at(1, "the file starts as UTF-16 but is damaged; save it as UTF-8"))
}
