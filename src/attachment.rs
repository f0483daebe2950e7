//! An image or a PDF in a conversation.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::store_files::open_unless_store;
use crate::util::{digest, excerpt};

/// Only keeps an endless file from filling the memory. [`Limits`](crate::Limits) has the real
/// bound.
const MAX_READ_BYTES: u64 = 256 << 20;

/// An image (PNG, JPEG, GIF or WebP) or a PDF. It is cheap to clone, and is stored once in each
/// thread.
///
/// Give it to [`Ask::attach`](crate::Ask::attach), or return it from a tool.
#[derive(Clone)]
pub struct Attachment {
    pub(crate) media_type: Arc<str>,
    pub(crate) name: Option<Arc<str>>,
    pub(crate) hash: Arc<str>,
    /// In base64. Records hold only the hash, so whoever reads one back fills this in.
    pub(crate) body: Arc<OnceLock<Arc<str>>>,
}

/// An [`Attachment`] as events name it, without its bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AttachmentInfo {
    /// The id to [read](crate::Threads::attachment) it by.
    pub id: String,
    /// Such as `image/png`.
    pub media_type: String,
    /// Its file name, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl AttachmentInfo {
    pub(crate) fn of_all<'a>(files: impl IntoIterator<Item = &'a Attachment>) -> Vec<Self> {
        let describe = |file: &Attachment| Self {
            id: file.hash.to_string(),
            media_type: file.media_type().into(),
            name: file.name().map(Into::into),
        };
        files.into_iter().map(describe).collect()
    }
}

impl Attachment {
    /// One with these bytes, whose start says what type it is.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, Error> {
        let unknown = || {
            Error::Input("an attachment must be a PNG, JPEG, GIF or WebP image, or a PDF".into())
        };
        let media_type = media_type(bytes.as_ref()).ok_or_else(unknown)?;
        let body = STANDARD.encode(bytes);
        let hash = digest(body.as_bytes()).into();
        Ok(Self {
            media_type: media_type.into(),
            name: None,
            hash,
            body: Arc::new(OnceLock::from(Arc::from(body))),
        })
    }

    /// The file at `path`, under its name. It blocks while it reads, and refuses the files of a
    /// store.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        let wrong = |fault: &dyn std::fmt::Display| {
            Error::Input(format!("cannot attach {}: {fault}", path.display()))
        };
        let read = open_unless_store(path)
            .and_then(|file| file.take(MAX_READ_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| wrong(&error))? as u64 > MAX_READ_BYTES {
            return Err(wrong(&format!("it has more than {MAX_READ_BYTES} bytes")));
        }
        let attachment = Self::new(bytes).map_err(|error| wrong(&error))?;
        Ok(attachment.named(&path.file_name().unwrap_or_default().to_string_lossy()))
    }

    /// Gives it a file name, which is stored and which a model may be told.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self {
            name: Some(excerpt(name, 255).into()),
            ..self
        }
    }

    /// Its file name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Such as `image/png`.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// Its bytes in base64, as providers take them.
    pub fn base64(&self) -> &str {
        self.body.get().map_or("", |body| body)
    }

    pub(crate) fn size(&self) -> usize {
        self.base64().trim_end_matches('=').len() * 3 / 4
    }

    pub(crate) fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    pub(crate) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64())
    }

    pub(crate) fn file_name(&self) -> &str {
        self.name().unwrap_or("document.pdf")
    }

    /// What stands in its place for a model that cannot be sent it.
    pub(crate) fn apology(&self) -> String {
        format!(
            "[An attachment of type {}, which you cannot be shown.]",
            self.media_type
        )
    }
}

pub(crate) fn media_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        _ if start.starts_with(b"RIFF") && start.get(8..12) == Some(b"WEBP") => Some("image/webp"),
        [b'%', b'P', b'D', b'F', b'-', ..] => Some("application/pdf"),
        _ => None,
    }
}

/// An attachment's JSON in a message.
///
/// `Attachment` itself is not `Serialize`, or a tool that returns one would give its model the
/// base64 as text.
pub(crate) mod exported {
    use base64::Engine;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Attachment, STANDARD};

    #[derive(Serialize, schemars::JsonSchema)]
    #[schemars(rename = "Attachment")]
    pub(crate) struct Exported<'a> {
        media_type: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        base64: &'a str,
    }

    fn of(file: &Attachment) -> Exported<'_> {
        Exported {
            media_type: file.media_type(),
            name: file.name(),
            base64: file.base64(),
        }
    }

    pub(crate) fn one<S: Serializer>(file: &Attachment, serializer: S) -> Result<S::Ok, S::Error> {
        of(file).serialize(serializer)
    }

    pub(crate) fn all<S: Serializer>(
        files: &[Attachment],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(files.iter().map(of))
    }

    /// The media type is not read: as for any attachment, the bytes say what it is.
    #[derive(Deserialize)]
    struct Imported {
        name: Option<String>,
        base64: String,
    }

    impl Imported {
        fn into_attachment<E: Error>(self) -> Result<Attachment, E> {
            let bytes = STANDARD.decode(self.base64).map_err(E::custom)?;
            let attachment = Attachment::new(bytes).map_err(E::custom)?;
            Ok(match self.name {
                Some(name) => attachment.named(&name),
                None => attachment,
            })
        }
    }

    pub(crate) fn read_one<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Attachment, D::Error> {
        Imported::deserialize(deserializer)?.into_attachment()
    }

    pub(crate) fn read_all<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Attachment>, D::Error> {
        let files = Vec::<Imported>::deserialize(deserializer)?;
        files.into_iter().map(Imported::into_attachment).collect()
    }
}

impl PartialEq for Attachment {
    fn eq(&self, other: &Self) -> bool {
        (&self.hash, &self.name) == (&other.hash, &other.name)
    }
}

impl std::fmt::Debug for Attachment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Attachment")
            .field("media_type", &self.media_type)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
