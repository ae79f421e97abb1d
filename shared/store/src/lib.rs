//! What Drover keeps in S3: records, causes, reports and leases.
