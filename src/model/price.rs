//! What tokens cost. Prices change too often to be built in.

use super::request::Reply;
use super::traits::Model;
use crate::{Error, Limits};

/// What a million tokens cost, in any one currency.
///
/// ```
/// let price = greenroom::model::Price::per_million(3.0, 15.0)?.cached(0.3)?.cache_write(3.75)?;
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Price {
    input: f64,
    output: f64,
    cached: f64,
    cache_write: f64,
}

impl Price {
    /// For tokens that are read, and tokens that are written, reasoning included.
    pub fn per_million(input: f64, output: f64) -> Result<Self, Error> {
        Ok(Self {
            input: checked(input)?,
            output: checked(output)?,
            cached: input,
            cache_write: input,
        })
    }

    /// For tokens that are read from the provider's cache. Default: as other input.
    pub fn cached(self, price: f64) -> Result<Self, Error> {
        Ok(Self {
            cached: checked(price)?,
            ..self
        })
    }

    /// For tokens that are written to the provider's cache. Default: as other input.
    pub fn cache_write(self, price: f64) -> Result<Self, Error> {
        Ok(Self {
            cache_write: checked(price)?,
            ..self
        })
    }

    /// What `reply` cost, if it says how many tokens it read and wrote.
    pub fn of(&self, reply: &Reply) -> Option<f64> {
        let cached = reply.cached_tokens.unwrap_or(0);
        let written = reply.cache_write_tokens.unwrap_or(0);
        let fresh = reply
            .input_tokens?
            .saturating_sub(cached.saturating_add(written));
        let items = [
            (fresh, self.input),
            (cached, self.cached),
            (written, self.cache_write),
            (reply.output_tokens?, self.output),
        ];
        let costs = items.map(|(tokens, price)| tokens as f64 * price);
        Some(costs.iter().sum::<f64>() / 1e6)
    }
}

fn checked(price: f64) -> Result<f64, Error> {
    if (0.0..f64::INFINITY).contains(&price) {
        Ok(price)
    } else {
        Err(Error::Config("a price must be a number, 0 or more".into()))
    }
}

impl Limits {
    /// Refuses a limit on cost for a model without a price, since it could not be enforced.
    pub(crate) fn check_price(&self, model: &dyn Model) -> Result<(), Error> {
        if self.cost.is_none() || model.is_priced() {
            return Ok(());
        }
        Err(Error::Config(format!(
            "there is a limit on cost, but the model `{}`, or a fallback of it, has no price",
            model.name()
        )))
    }
}
