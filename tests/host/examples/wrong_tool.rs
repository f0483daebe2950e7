//! It must not compile, and the compiler must say why in greenroom's words.

async fn refund(order: u32, cents: u32) -> u32 {
    order + cents
}

fn main() {
    greenroom::Tool::new("refund", "Refund an order.", refund);
}
