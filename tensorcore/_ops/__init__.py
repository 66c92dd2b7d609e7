"""Operations: validate, resolve the policy, allocate, and call the device."""
