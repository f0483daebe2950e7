//! Turns a spec such as `ollama:llama3.2` into a model.

use std::collections::HashMap;
use std::sync::Arc;

use super::{ChatCompletions, Embedder, Model};
use crate::Error;
use crate::util::{excerpt, suggest};

const PROVIDERS: [&str; 4] = ["openai", "openai-chat", "ollama", "local"];

type Variables = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// The model that the environment asks for: see [`Catalog::default_spec`].
pub fn from_env() -> Result<Arc<dyn Model>, Error> {
    let mut catalog = Catalog::from_env();
    catalog.get(&catalog.default_spec(None)?)
}

/// The model that `spec` names: see [`Catalog::get`].
pub fn from_spec(spec: &str) -> Result<Arc<dyn Model>, Error> {
    Catalog::from_env().get(spec)
}

/// Makes models from specs, so that those of one provider share its connections and its limit on calls in flight.
pub struct Catalog {
    variables: Variables,
    providers: HashMap<&'static str, ChatCompletions>,
    #[cfg(feature = "local")]
    embedded: HashMap<String, super::Local>,
    #[cfg(feature = "local")]
    embedder: Option<super::LocalEmbedder>,
}

impl Catalog {
    /// A catalog that takes keys and addresses from the process's environment.
    pub fn from_env() -> Self {
        Self::new(|name| std::env::var(name).ok())
    }

    /// A catalog that asks `variables` for such values as `OPENAI_API_KEY`.
    pub fn new(variables: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self {
            variables: Box::new(variables),
            providers: HashMap::new(),
            #[cfg(feature = "local")]
            embedded: HashMap::new(),
            #[cfg(feature = "local")]
            embedder: None,
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        (self.variables)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The first of: `GREENROOM_MODEL`; `preferred`; OpenAI's `MODEL_NAME` or `gpt-4o-mini`, if `OPENAI_API_KEY` is
    /// set; the embedded model, with the feature `local`.
    pub fn default_spec(&self, preferred: Option<&str>) -> Result<String, Error> {
        let name = || self.variable("MODEL_NAME").unwrap_or_else(|| "gpt-4o-mini".to_owned());
        let spec = (self.variable("GREENROOM_MODEL").or(preferred.map(str::to_owned)))
            .or_else(|| self.variable("OPENAI_API_KEY").map(|_| format!("openai:{}", name())));
        #[cfg(feature = "local")]
        let spec = spec.or_else(|| Some(format!("local:{}", super::Local::DEFAULT)));
        let advice = "set OPENAI_API_KEY, or GREENROOM_MODEL=ollama:NAME, or build with the feature `local`";
        spec.ok_or_else(|| Error::Config(format!("no model is configured: {advice}")))
    }

    /// The model that `spec` names. Nothing is sent or downloaded yet.
    ///
    /// | spec | reads |
    /// | --- | --- |
    /// | `openai:NAME`, `openai-chat:NAME` | `OPENAI_API_KEY`, `OPENAI_BASE_URL` |
    /// | `ollama:NAME` | `OLLAMA_HOST` |
    /// | `local:REPO_FOLDER_OR_FILE` | needs the feature `local` |
    pub fn get(&mut self, spec: &str) -> Result<Arc<dyn Model>, Error> {
        match Self::split(spec)? {
            ("local", name) => self.local(name),
            (provider, name) => Ok(Arc::new(self.provider(provider)?.sibling(name))),
        }
    }

    /// The embedder for long-term memory: the first of `GREENROOM_EMBEDDINGS`, `preferred` and, with the feature
    /// `local`, a multilingual MiniLM. Each is a spec as for [`get`](Self::get), or `none`.
    pub fn embedder(&mut self, preferred: Option<&str>) -> Result<Option<Arc<dyn Embedder>>, Error> {
        let spec = self.variable("GREENROOM_EMBEDDINGS").or(preferred.map(str::to_owned));
        #[cfg(feature = "local")]
        let spec = spec.or_else(|| Some(format!("local:{}", super::LocalEmbedder::DEFAULT)));
        let Some(spec) = spec.filter(|spec| spec != "none") else { return Ok(None) };
        Ok(Some(match Self::split(&spec)? {
            #[cfg(feature = "local")]
            ("local", source) => Arc::new(self.embedder.insert(super::LocalEmbedder::new(source)).clone()),
            #[cfg(not(feature = "local"))]
            ("local", source) => return Err(needs_local(source)),
            (provider, name) => Arc::new(self.provider(provider)?.embeddings(name)),
        }))
    }

    fn provider(&mut self, name: &str) -> Result<&ChatCompletions, Error> {
        let (name, connect): (_, fn(&Self) -> _) =
            if name == "ollama" { ("ollama", Self::ollama) } else { ("openai", Self::openai) };
        let shared = self.providers.get(name).cloned().map_or_else(|| connect(self), Ok)?;
        Ok(self.providers.entry(name).or_insert(shared))
    }

    /// The provider and the name, which may hold `:` and `/` itself.
    pub(crate) fn split(spec: &str) -> Result<(&str, &str), Error> {
        let problem = match spec.trim().split_once(':') {
            Some((provider, name)) if PROVIDERS.contains(&provider) && !name.trim().is_empty() => {
                return Ok((provider, name.trim()));
            }
            Some((provider, _)) if !PROVIDERS.contains(&provider) => {
                format!("has an unknown provider; {}", suggest(provider, PROVIDERS))
            }
            _ => "needs a provider and a name".to_owned(),
        };
        let spec = excerpt(spec, 80);
        Err(Error::Config(format!("the model `{spec}` {problem} (write openai:NAME, ollama:NAME or local:REPO)")))
    }

    fn openai(&self) -> Result<ChatCompletions, Error> {
        let (key, address) = (self.variable("OPENAI_API_KEY"), self.variable("OPENAI_BASE_URL"));
        if key.is_none() && address.is_none() {
            return Err(Error::Config("an OpenAI model needs OPENAI_API_KEY, in the environment or in .env".into()));
        }
        let model = ChatCompletions::new(address.as_deref().unwrap_or("https://api.openai.com/v1"), "")
            .map_err(|error| Error::Config(format!("OPENAI_BASE_URL is wrong: {error}")))?;
        Ok(model
            .api_key(key.unwrap_or_default())
            .advise("check OPENAI_API_KEY", "check the network and OPENAI_BASE_URL"))
    }

    fn ollama(&self) -> Result<ChatCompletions, Error> {
        let model = ChatCompletions::new(&ollama_url(&self.variable("OLLAMA_HOST").unwrap_or_default()), "")
            .map_err(|error| Error::Config(format!("OLLAMA_HOST is wrong: {error}")))?;
        Ok(model.advise("check OLLAMA_HOST", "start `ollama serve`, or check OLLAMA_HOST"))
    }

    #[cfg(feature = "local")]
    fn local(&mut self, source: &str) -> Result<Arc<dyn Model>, Error> {
        Ok(Arc::new(self.embedded.entry(source.to_owned()).or_insert_with(|| super::Local::new(source)).clone()))
    }

    #[cfg(not(feature = "local"))]
    fn local(&mut self, source: &str) -> Result<Arc<dyn Model>, Error> {
        Err(needs_local(source))
    }

    /// The embedded models made so far, for a host that wants to [load](super::Local::load) them ahead of use.
    #[cfg(feature = "local")]
    pub fn embedded(&self) -> impl Iterator<Item = &super::Local> {
        self.embedded.values()
    }

    /// The same for the embedder, to [fetch](super::LocalEmbedder::fetch).
    #[cfg(feature = "local")]
    pub fn embedded_embedder(&self) -> Option<&super::LocalEmbedder> {
        self.embedder.as_ref()
    }
}

#[cfg(not(feature = "local"))]
fn needs_local(source: &str) -> Error {
    Error::Config(format!("the model `local:{source}` needs a build with the feature `local`"))
}

impl std::fmt::Debug for Catalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Catalog").field("providers", &self.providers).finish_non_exhaustive()
    }
}

/// Ollama's own programs take a bare host, a bare port or a URL in `OLLAMA_HOST`.
fn ollama_url(host: &str) -> String {
    let host = host.trim_end_matches('/').trim_end_matches("/v1");
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    match host {
        _ if host.contains("://") => format!("{host}/v1"),
        "" => "http://127.0.0.1:11434/v1".to_owned(),
        _ if host.starts_with(':') => format!("http://127.0.0.1{host}/v1"),
        _ if has_port => format!("http://{host}/v1"),
        _ => format!("http://{host}:11434/v1"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(variables: &'static [(&str, &str)]) -> Catalog {
        Catalog::new(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn the_default_is_the_variable_then_the_preference_then_a_key() {
        let all = catalog(&[("GREENROOM_MODEL", "ollama:a"), ("OPENAI_API_KEY", "k")]);
        assert_eq!(all.default_spec(Some("ollama:b")).unwrap(), "ollama:a");
        let keyed = catalog(&[("GREENROOM_MODEL", " "), ("OPENAI_API_KEY", "k"), ("MODEL_NAME", "m")]);
        assert_eq!(keyed.default_spec(Some("ollama:b")).unwrap(), "ollama:b");
        assert_eq!(keyed.default_spec(None).unwrap(), "openai:m");
        let bare = catalog(&[("OPENAI_API_KEY", "")]).default_spec(None);
        assert_eq!(bare.is_ok_and(|spec| spec.starts_with("local:")), cfg!(feature = "local"));
    }

    #[test]
    fn a_name_may_hold_colons_and_slashes() {
        assert_eq!(catalog(&[]).get("ollama:hf.co/org/model:Q8_0").unwrap().name(), "hf.co/org/model:Q8_0");
    }

    #[test]
    fn a_bad_spec_says_what_is_wrong() {
        let error = |spec| catalog(&[]).get(spec).err().unwrap().to_string();
        assert!(error("olama:x").contains("the nearest valid name is `ollama`"));
        assert!(error("gpt-4o").contains("needs a provider and a name"));
        assert!(error("openai:").contains("needs a provider and a name"));
        assert!(error("openai:gpt-4o").contains("OPENAI_API_KEY"));
    }

    #[test]
    fn ollama_host_takes_the_forms_that_ollama_does() {
        for (host, url) in [
            ("", "http://127.0.0.1:11434/v1"),
            (":9", "http://127.0.0.1:9/v1"),
            ("localhost", "http://localhost:11434/v1"),
            ("[::1]", "http://[::1]:11434/v1"),
            ("localhost:9", "http://localhost:9/v1"),
            ("https://localhost/v1/", "https://localhost/v1"),
        ] {
            assert_eq!(ollama_url(host), url);
        }
    }
}
