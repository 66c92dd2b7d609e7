"""The devices that compute: what each must offer, and one back end for each."""
