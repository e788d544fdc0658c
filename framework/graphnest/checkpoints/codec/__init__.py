"""Values to MessagePack trees and back, without importing or calling anything that stored data names."""
