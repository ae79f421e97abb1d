//! What each Lambda function does, and the skeleton that the loops share.
