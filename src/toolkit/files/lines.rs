//! Reads a file of any size and encoding as pieces of lines, in bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

const SAMPLE_BYTES: u64 = 64 << 10;
const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Lines {
    reader: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    pub(super) encoding: &'static Encoding,
    /// The start of a character that the last piece was cut in.
    carry: Vec<u8>,
    /// The line and the column at which the next piece begins, counted from 1.
    line: u64,
    column: u64,
}

/// A line without its end, or a stretch of a very long one.
pub(super) struct Piece {
    pub(super) line: u64,
    /// In characters.
    pub(super) column: u64,
    pub(super) text: String,
    pub(super) ends_line: bool,
}

impl Lines {
    /// `None` if the file is not text.
    pub(super) fn of(mut file: File) -> io::Result<Option<Self>> {
        let mut sample = Vec::new();
        (&mut file).take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        file.rewind()?;
        Ok(encoding(&sample).map(|encoding| {
            let decoder = DecodeReaderBytesBuilder::new()
                .encoding(Some(encoding))
                .strip_bom(true)
                .build(file);
            Self {
                reader: BufReader::new(decoder),
                encoding,
                carry: Vec::new(),
                line: 1,
                column: 1,
            }
        }))
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Piece>> {
        let mut bytes = std::mem::take(&mut self.carry);
        let read = (&mut self.reader)
            .take(PIECE_BYTES as u64)
            .read_until(b'\n', &mut bytes)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let ends_line = read < PIECE_BYTES || bytes.ends_with(b"\n");
        self.carry =
            bytes.split_off(str::from_utf8(&bytes).map_or_else(|cut| cut.valid_up_to(), str::len));
        let text = String::from_utf8_lossy(&bytes)
            .trim_end_matches(['\n', '\r'])
            .to_owned();
        let line = self.line;
        let column = self.column;
        if ends_line {
            self.line += 1;
            self.column = 1;
        } else {
            self.column += text.chars().count() as u64;
        }
        Ok(Some(Piece {
            line,
            column,
            text,
            ends_line,
        }))
    }
}

/// What a byte-order mark names, or else the detector's answer. `None` for a NUL byte, as in git
/// and ripgrep.
fn encoding(sample: &[u8]) -> Option<&'static Encoding> {
    if let Some((encoding, _)) = Encoding::for_bom(sample) {
        return Some(encoding);
    }
    if sample.contains(&0) {
        return None;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(sample, (sample.len() as u64) < SAMPLE_BYTES);
    Some(detector.guess(None, Utf8Detection::Allow))
}
